import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from monai_fss import cache
from monai_fss.cache import cached_bytes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "monai-fss"


def test_an_entry_is_made_once_for_each_key():
    assert cached_bytes("a", lambda: b"first") == b"first"
    assert cached_bytes("a", lambda: b"second") == b"first"
    assert cached_bytes("b", lambda: b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cached_bytes("a", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached_bytes("a", lambda: b"second") == b"second"
    assert cached_bytes("a", lambda: b"third") == b"second"


def test_racing_writers_leave_one_whole_entry(folder):
    contents = [bytes([value]) * 1_000_000 for value in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda content: cached_bytes("a", lambda: content), contents)) <= set(contents)
    assert cached_bytes("a", bytes) in contents
    assert len(list(folder.iterdir())) == 1


def test_a_cache_that_cannot_be_written_only_warns(folder, caplog):
    folder.write_text("a file in the folder's place")
    assert cached_bytes("a", lambda: b"first") == b"first"
    assert "XDG_CACHE_HOME" in caplog.text


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for key in "ab":
        cached_bytes(key, lambda: bytes(100))
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    cached_bytes("a", bytes)
    cached_bytes("c", lambda: bytes(100))
    assert [len(cached_bytes(key, bytes)) for key in "acb"] == [100, 100, 0]


def test_the_software_digest_follows_the_code_and_the_libraries(tmp_path, monkeypatch):
    digest = cache.software_digest.__wrapped__
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    (tmp_path / "data").mkdir()
    seen = []
    for code in ("threshold = 1", "threshold = 2", "threshold = 1"):
        (tmp_path / "data/reading.py").write_text(code)
        seen.append(digest())
    assert seen[0] == seen[2] != seen[1]
    installed, newer = cache.distributions, [SimpleNamespace(version="99")]
    monkeypatch.setattr(cache, "distributions", lambda name: newer if name == "pillow" else installed(name=name))
    assert digest() not in seen
