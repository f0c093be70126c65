import shutil
from pathlib import Path

import pytest

from monai_fss.errors import InputError
from monai_fss.io.ledger import Ledger, all_notes
from monai_fss.io.own_folders import LEDGER_FOLDER


def write(ledger, text, name="masks/a.txt"):
    with ledger.write(name, {"text": text}) as path:
        path.write_text(text)


def test_own_files_are_replaced_and_their_notes_kept(tmp_path):
    write(Ledger(tmp_path), "one")
    write(Ledger(tmp_path), "two")
    assert (tmp_path / "masks/a.txt").read_text() == "two"
    assert list(all_notes(tmp_path)) == [("masks/a.txt", {"text": "two"})]


def test_another_programs_file_makes_room_only_when_asked(tmp_path):
    (tmp_path / "a.txt").write_text("own")
    with pytest.raises(InputError, match="not written by"):
        write(Ledger(tmp_path), "two", "a.txt")
    assert (tmp_path / "a.txt").read_text() == "own"
    write(Ledger(tmp_path, overwrite=True), "two", "a.txt")
    assert (tmp_path / "a.txt").read_text() == "two"
    assert [path.read_text() for path in tmp_path.glob("backups/*/a.txt")] == ["own"]


def test_every_edit_gets_a_backup_of_its_own(tmp_path):
    ledger = Ledger(tmp_path)
    for edit in ("first", "second", "third"):
        write(ledger, "one")
        (tmp_path / "masks/a.txt").write_text(edit)
    ledger.remove("masks/a.txt")
    assert [(folder / name).read_text() for folder, name in ledger.backups] == ["first", "second", "third"]
    assert not (tmp_path / "masks/a.txt").exists()


def test_no_changed_byte_of_a_record_gives_other_notes(tmp_path):
    ledger = Ledger(tmp_path)
    write(ledger, "one")
    (record,) = (tmp_path / LEDGER_FOLDER / "records").iterdir()
    whole = record.read_bytes()
    for damaged in (b"[]", b"7", b"{}", *(whole[:place] + b"1" + whole[place + 1 :] for place in range(len(whole)))):
        record.write_bytes(damaged)
        assert list(all_notes(ledger.output)) in ([], [("masks/a.txt", {"text": "one"})])


def test_a_file_whose_record_was_lost_is_adopted_if_it_is_the_same(tmp_path):
    write(Ledger(tmp_path), "one")
    shutil.rmtree(tmp_path / LEDGER_FOLDER)
    write(Ledger(tmp_path), "one")
    assert Ledger(tmp_path).is_intact("masks/a.txt")


@pytest.mark.parametrize("renames_done", [0, 1])
def test_a_write_that_stops_half_way_never_blocks_the_next(tmp_path, monkeypatch, renames_done):
    ledger = Ledger(tmp_path)
    write(ledger, "one")
    renames = iter([Path.replace] * renames_done)
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Path, "replace", lambda old, new: next(renames, lambda *_: [].pop())(old, new))
        write(ledger, "two")
    assert not (tmp_path / "masks/a.txt").exists()
    write(ledger, "three")
    assert ledger.is_intact("masks/a.txt")


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Ledger(tmp_path).exclusive(), pytest.raises(InputError, match="another run"), Ledger(tmp_path).exclusive():
        pass


def test_a_version_1_record_opens(tmp_path):
    ledger = Ledger(tmp_path)
    (tmp_path / "a").write_bytes(b"a")
    digest = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
    record = f'{{"version": 1, "name": "a", "digest": "{digest}", "notes": {{}}}}'
    (tmp_path / LEDGER_FOLDER / "records" / f"{digest[:32]}.json").write_text(record)
    assert ledger.is_intact("a")
