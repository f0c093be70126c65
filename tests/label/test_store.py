"""A label belongs to its image, whatever happens to their names."""

import json
import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

from monai_fss.errors import InputError
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask
from monai_fss.label import ties
from monai_fss.label.export import export_labels
from monai_fss.label.store import LabelStore
from tests.label import scenes
from tests.label.scenes import ball, save, scene, store_label
from tests.masks import picture

VERSION_1 = Path(__file__).parent / "store_version_1"  # what release 0.3.0 wrote for `scenes.write_kinds`


@pytest.fixture
def studies(tmp_path):
    """Two pictures of one file size and a series, all labelled."""
    folder = tmp_path / "studies"
    for seed in range(2):
        save(folder / f"{seed}.bmp", scene(seed)[0])
    scenes.write_series(folder / "patient")
    store = LabelStore(folder)
    store.store_names({1: "disc", 2: "square"})
    for name, mask in (("0.bmp", scene(0)[1]), ("1.bmp", scene(1)[1]), ("patient", ball()[1])):
        store_label(store, name, mask, {"of": name})
    return folder


@pytest.fixture(params=[True, False], ids=["serving", "only reading"])
def store(studies, request):
    store = LabelStore(studies)
    store.refiles = request.param
    return store


def exported(studies, folder):
    """Each exported image's mask as `segment` would read it, in the order of the image's file."""
    export_labels(studies, folder)
    pairs = pair_masks(find_images(folder / "images").sources, folder / "masks").pairs
    geometries = {image: read_geometry(image) for image in pairs}
    return {image.name: like.to_source(read_mask(pairs[image], like)).T for image, like in geometries.items()}


def contents(folder):
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix in (".png", ".gz")}


def test_another_patient_under_the_same_name_has_no_label(studies, store, tmp_path):
    labels, times = contents(store.folder), (studies / "0.bmp").stat()
    shutil.copytree(studies / "patient", tmp_path / "first")
    scenes.write_series(studies / "patient", series="1.2.826.0.1.3680043.8.498.12")
    save(studies / "0.bmp", scene(5)[0])
    os.utime(studies / "0.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    store.notice_changes()
    assert list(store.final) == ["1.bmp"] == list(exported(studies, tmp_path / "support")) and len(store.unmatched) == 2

    store_label(store, "patient", ~ball()[1], {"of": "the second"})
    assert labels < contents(store.folder)
    shutil.move(tmp_path / "first", studies / "back")
    masks = exported(studies, tmp_path / "again")
    assert np.array_equal(masks["back"], ball()[1]) and np.array_equal(masks["patient"], ~ball()[1])


def test_a_label_follows_its_image(studies, store, tmp_path):
    for old, new in (("0.bmp", "spare"), ("1.bmp", "0.bmp"), ("spare", "1.bmp")):
        (studies / old).rename(studies / new)
    for file in list((studies / "patient").iterdir()):
        file.rename(file.with_name(f"{100 - int(file.stem)}.dcm"))
    scenes.write_series(studies / "patient", series="1.2.3", number=2, name="second{}.dcm")
    store.refresh()
    masks = exported(studies, tmp_path / "support")
    assert sorted(store.final) == sorted(masks) == ["0.bmp", "1.bmp", "patient/series_1"]
    for name, mask in (("0.bmp", scene(1)[1][None]), ("1.bmp", scene(0)[1][None]), ("patient/series_1", ball()[1])):
        assert np.array_equal(masks[name], mask)
    if store.refiles:
        assert np.array_equal(picture(store.folder / "final/0.bmp.png"), scene(1)[1])
        assert store.info("patient/series_1", "final") == {"of": "patient"}
        assert not (store.folder / "unmatched").exists()


def test_an_image_that_has_gone_is_noticed_before_it_was_ever_read(studies):
    save(studies / "2.bmp", scene(2)[0])
    store = LabelStore(studies)
    (studies / "2.bmp").unlink()
    store.notice_changes("2.bmp")
    assert "2.bmp" not in store.sources


def test_correcting_a_label_that_has_moved_keeps_the_old_one(studies, store):
    labels = contents(store.folder)
    (studies / "1.bmp").unlink()
    (studies / "0.bmp").rename(studies / "1.bmp")
    store.refresh()
    store_label(store, "1.bmp", scene(7)[1])
    assert labels < contents(store.folder)
    assert np.array_equal(picture(LabelStore(studies).final["1.bmp"]), scene(7)[1])


def test_an_image_is_read_only_if_it_could_be_a_labels(studies, tmp_path, monkeypatch):
    moved = shutil.copytree(studies, tmp_path / "copy")
    assert len(LabelStore(moved).final) == 3
    save(moved / "0.bmp", scene(5)[0])
    save(moved / "2.bmp", scene(2)[0])
    monkeypatch.setattr(ties, "file_digest", lambda path: pytest.fail(f"{path} was read"))
    assert sorted(LabelStore(moved).final) == ["1.bmp", "patient"]


def test_a_damaged_record_is_never_believed(studies, caplog):
    for name, old, new in (("labels.json", '"2"', '"3"'), (".ties/final/0.bmp.png.json", '"size": ', '"size": 1')):
        path = studies / "labels" / name
        path.write_text(path.read_text().replace(old, new))
    store = LabelStore(studies)
    assert sorted(store.final) == ["1.bmp", "patient"] and "checksum" in caplog.text
    with pytest.raises(InputError, match=r"labels\.json"):
        store.stored_names()
    path.unlink()
    assert "0.bmp" in LabelStore(studies).final


@pytest.fixture
def old(tmp_path):
    masks = scenes.write_kinds(tmp_path / "studies")
    shutil.copytree(VERSION_1, tmp_path / "studies/labels", copy_function=shutil.copyfile)
    return tmp_path / "studies", masks


def test_version_1_opens_whole_and_is_tied_from_then_on(old, tmp_path):
    studies, masks = old
    store = LabelStore(studies)
    assert store.stored_names() == {1: "disc", 2: "square"} and list(store.labels["original"]) == ["scene.png"]
    assert all(store.info(name, "final") == {"note": name} for name in masks) and store.info("series") == {"seen": True}
    assert contents(store.folder) == contents(VERSION_1)
    found = exported(studies, tmp_path / "support")
    assert found.keys() == masks.keys() and all(np.array_equal(found[name], masks[name]) for name in masks)

    store.store_names(store.stored_names())
    assert json.loads((store.folder / "labels.json").read_text())["version"] == 2
    save(studies / "scene.png", scene(5)[0])
    assert masks.keys() - LabelStore(studies).final.keys() == {"scene.png"}


def test_version_1_after_its_images_changed(old):
    studies, _ = old
    scenes.write_series(studies / "series", series="1.2.3", number=2, name="second{}.dcm")
    later = (studies / "labels/final/series.nii.gz").stat().st_mtime + 60
    for file in (studies / "series").glob("second*"):
        os.utime(file, (later, later))
    scenes.write_series(studies / "tilted", range(100, 124, 3), series="1.2.6")
    nibabel.save(nibabel.Nifti1Image(ball()[0].T, np.diag([2, 2, 2, 1])), studies / "volume.nii.gz")
    save(studies / "scene.png", scene(5)[0][:100])
    store = LabelStore(studies)
    assert store.final.keys() == {"no codes.nii", "series/series_1", "uneven", "upside down.jpg"}
    assert sorted(path.name for path in store.unmatched) == ["scene.png.png", "tilted.nii.gz", "volume.nii.gz.nii.gz"]
