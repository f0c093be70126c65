"""Each layout as a support, as truth, as predictions and as input."""

import csv

import numpy as np
import pytest

from monai_fss.data import Ledger, find_images, mask_names, read_geometry, read_image, write_mask
from monai_fss.errors import InputError
from monai_fss.scoring import evaluate
from monai_fss.scoring.bundle_run import truth_folder
from monai_fss.support.files import list_folder, list_pairs, read_support
from monai_fss.support.support import make_support
from tests.io.annotations import writers
from tests.io.annotations.writers import CASES, CT, label_map, picture, region, volume, write_json
from tests.io.builders import save


@pytest.fixture(scope="module", params=writers.LAYOUTS, ids=lambda write: write.__name__)
def root(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("set")
    request.param(root)
    return root


def drawn(image, case, values):
    """The upright mask of a case, from {name: value}."""
    shown = {name: values.get(name, 0) for name in CASES[case]}
    return label_map(shown, image.is_volume).reshape(-1, *CT.shape[1:])


def write_run(output, root, labels):
    """What a flawless run with these labels leaves."""
    images, ledger = find_images(root).sources, Ledger(output)
    for case, (image, name) in zip(CASES, mask_names(images).items(), strict=True):
        mask = drawn(image, case, {name: value for value, name in labels.items()})
        with ledger.write(f"masks/{name}", {"labels": labels}) as path:
            write_mask(mask, read_geometry(image), path, labels=labels)
    return output


def scores(output):
    with (output / "metrics.csv").open(encoding="utf-8") as file:
        return [(row["label"].lower(), float(row["dsc"])) for row in csv.DictReader(file)]


def assert_teaches(listed, root, values):
    for case, image, load in zip(CASES, find_images(root).sources, listed.loaders.values(), strict=True):
        expected = make_support(read_image(image), drawn(image, case, values))
        assert np.array_equal(load().masks, expected.masks), case


def test_only_the_images_are_images(root):
    names = [image.name for image in find_images(root).sources]
    assert len(names) == 2
    assert all(case in name for case, name in zip(CASES, names, strict=True))


def test_a_support_has_one_value_for_each_name(root):
    listed = list_folder(root)
    values = {name.lower(): value for value, name in listed.names.items()}
    assert values["liver"] != values["tumour"]
    assert_teaches(listed, root, values)


def test_labels_pick_by_name(root):
    listed = list_folder(root, {7: "Tumour"})
    assert listed.names == {7: "Tumour"}
    assert_teaches(listed, root, {"tumour": 7})
    with pytest.raises(InputError, match=r"no mask has the label spleen; they have .*=liver"):
        list_folder(root, {200: "spleen"})


@pytest.mark.parametrize("labels", [{1: "tumour", 2: "liver"}, {3: "liver", 5: "spleen", 9: "tumour"}, {2: "tumour"}])
def test_a_run_is_scored_by_name(root, tmp_path, labels):
    result = evaluate(write_run(tmp_path / "run", root, labels), root, tmp_path)
    assert {label for label, _ in scores(tmp_path)} == set(labels.values()) - {"spleen"}
    assert {dsc for _, dsc in scores(tmp_path)} == {1}
    assert (result.summary["images"], result.summary["problems"]) == (2, [])
    assert "tumour" in {name.lower() for name in result.summary["labels"].values()}


def test_annotations_are_predictions_too(root, tmp_path):
    truth = write_run(tmp_path / "truth", root, {1: "tumour", 2: "liver"})
    result = evaluate(root, truth, tmp_path, images=root, labels="4=tumour")
    assert scores(tmp_path) == [("tumour", 1)] * 2
    assert result.complete


def test_a_data_set_holds_its_own_truth(root):
    assert truth_folder(None, root) == root


def test_a_data_set_may_be_given_by_its_file_or_its_labels(tmp_path):
    writers.nnunet(root := tmp_path / "set")
    run = write_run(tmp_path / "run", root, {1: "tumour", 2: "liver"})
    volume(root / "imagesTs/case_3_0000.nii.gz")
    assert len(find_images(root / "dataset.json").sources) == 3
    listed = list_folder(root / "dataset.json")
    assert (len(listed.loaders), listed.names) == (2, {7: "liver", 40: "tumour"})
    for truth in (root / "dataset.json", root / "labelsTr"):
        assert evaluate(run, truth, tmp_path).summary["labels"] == {"7": "liver", "40": "tumour"}
        assert {dsc for _, dsc in scores(tmp_path)} == {1}

    writers.coco(root := tmp_path / "coco")
    assert list_folder(root / "annotations/instances_val2017.json").names == {3: "tumour", 90: "liver"}


def test_a_dataset_json_may_say_which_mask_is_whose(tmp_path):
    volume(tmp_path / "scans/img01.nii.gz")
    volume(tmp_path / "drawn/label01.nii.gz", region("liver"))
    cases = [{"image": "./scans/img01.nii.gz", "label": "./drawn/label01.nii.gz"}]
    write_json(tmp_path / "dataset.json", {"labels": {"0": "background", "1": "liver"}, "training": cases})
    listed = list_folder(tmp_path)
    assert (list(listed.loaders), listed.names[1]) == (["scans/img01.nii.gz"], "liver")


@pytest.mark.parametrize("mask", ["{}/{}.nii.gz", "{}/segmentations/{}.nii.gz"])
@pytest.mark.parametrize("prediction", ["{}.nii.gz", "{}/ct.nii.gz"])
def test_class_files_need_no_images(tmp_path, mask, prediction):
    writers.class_files(tmp_path, "images/{}.nii.gz", f"truth/{mask}")
    for case, names in CASES.items():
        volume(tmp_path / "pred" / prediction.format(case), label_map({n: 5 + (n == "liver") for n in names}))
    assert evaluate(tmp_path / "pred", tmp_path / "truth", tmp_path, labels="5=tumour,6=liver").complete
    assert scores(tmp_path) == [("tumour", 1), ("liver", 1)] * 2


def test_class_files_are_scored_against_class_files(tmp_path):
    writers.class_files(tmp_path / "truth")
    writers.class_files(tmp_path, "images/{}.nii.gz", "pred/{}/{}.nii.gz")
    (tmp_path / "pred/case_2/aorta.nii.gz").unlink()
    assert evaluate(tmp_path / "pred", tmp_path / "truth", tmp_path).summary["problems"] == []
    assert scores(tmp_path) == [("liver", 1), ("tumour", 1)] * 2


def test_a_picked_class_keeps_what_another_covers(tmp_path):
    volume(tmp_path / "ct.nii.gz")
    volume(tmp_path / "segmentations/body.nii.gz", np.ones_like(CT))
    volume(tmp_path / "segmentations/liver.nii.gz", region("liver"))
    assert list_folder(tmp_path).loaders["ct.nii.gz"]().values == (1, 2)
    assert (list_folder(tmp_path, {9: "body"}).loaders["ct.nii.gz"]().masks == 9).all()


def test_pairs_may_be_annotations(tmp_path):
    for write in (writers.labelme, writers.coco, writers.class_files):
        write(tmp_path / write.__name__)
    pairs = [
        ("labelme/case_2.png", "labelme/case_2.json"),
        ("coco/val2017/case_2.png", "coco/annotations/instances_val2017.json"),
        ("class_files/case_2/ct.nii.gz", "class_files/case_2/segmentations"),
    ]
    listed = list_pairs([(tmp_path / image, tmp_path / mask) for image, mask in pairs])
    assert [listed.names[value].lower() for load in listed.loaders.values() for value in load().values] == [
        "tumour"
    ] * 3


def test_images_that_a_data_set_does_not_label_are_no_support(tmp_path):
    for write, extra in ((writers.voc, "JPEGImages/extra.png"), (writers.coco, "test2017/extra.png")):
        write(root := tmp_path / write.__name__)
        picture(root / extra)
        listed = list_folder(root)
        assert len(listed.loaders) == 2
        assert extra in listed.notes[0]
    writers.labelme(root := tmp_path / "labelme")
    picture(root / "extra.png")
    with pytest.raises(InputError, match=r"no mask for extra\.png"):
        list_folder(root)


UNREAD = {
    "labels/a.txt": "0 0.5 0.5 0.25 0.25\n",
    "a.txt": "1 0.1 0.2 0.3 0.2 0.3 0.4\r\n",
    "a.xml": "<annotation><object><bndbox/></object></annotation>",
    "annotations.xml": '<?xml version="1.0"?>\n<annotations>\n<image><polygon points="1,2"/></image></annotations>',
    "slide.xml": "<ASAP_Annotations/>",
    "a.geojson": "{}",
    "qupath.json": '[{"type": "Feature", "geometry": {"coordinates": [[1, 2]]}}]',
    "via.json": '{"a.png9": {"regions": [{"shape_attributes": {}}]}}',
    "results.json": '[{"image_id": 1, "segmentation": {"counts": "a"}}]',
    "cut.json": '{"shapes": [{"label": "li',
    "a.roi": "Iout",
    "train.csv": "ImageId,EncodedPixels\na,1 2\n",
}


@pytest.mark.parametrize("name", UNREAD)
def test_an_annotation_that_is_not_read_stops_a_support_and_scoring(tmp_path, name):
    picture(tmp_path / "set/a.png")
    (path := tmp_path / "set" / name).parent.mkdir(exist_ok=True)
    path.write_text(UNREAD[name])
    save(tmp_path / "pred/a.png", region("liver", False))
    for run in (lambda: list_folder(tmp_path / "set"), lambda: evaluate(tmp_path / "pred", tmp_path / "set", tmp_path)):
        with pytest.raises(InputError, match=f"{name}: is .*, which is not read"):
            run()
    assert [image.name for image in find_images(tmp_path / "set").sources] == ["a.png"]


def test_notes_and_metadata_are_no_annotations(tmp_path):
    picture(tmp_path / "a.png")
    write_json(tmp_path / "a.json", {"EchoTime": 0.1, "ImageType": ["ORIGINAL"], "meta": {"age": 55}})
    (tmp_path / "LICENSE.txt").write_text("1 Terms of use\n")
    (tmp_path / "scan.xml").write_text("<scan><site>a</site></scan>")
    assert list(list_folder(tmp_path).loaders) == ["a.png"]


@pytest.mark.parametrize("name", ["p1/drawn_labels/b.png", "p1/GT/b.png", "b_label.png", "liver.png", "a.npy"])
def test_masks_in_odd_places_are_not_taken_for_images(tmp_path, name):
    picture(tmp_path / "a.png")
    save(tmp_path / name, region("liver", False), format="PNG")
    with pytest.raises(InputError, match=r"would not be read as labels|no mask for a\.png"):
        list_folder(tmp_path)


def test_images_with_the_names_of_masks_or_organs_are_images(tmp_path):
    pictures = ["a.png", "labels/a.png", "segmentation/photos/b.png", "slide_label.png"]
    volumes = ["p1/ct.nii.gz", "p1/crops/liver.nii.gz", "p1/crops/spleen.nii.gz"]
    for name in pictures + volumes:
        (picture if name in pictures else volume)(tmp_path / name)
    save(tmp_path / "segmentation/drawn/b.png", region("liver", False))
    assert {image.name for image in find_images(tmp_path).sources} == {*pictures, *volumes}


def test_a_mask_alone_with_its_image_is_its_mask(tmp_path):
    volume(tmp_path / "case/imaging.nii.gz")
    volume(tmp_path / "case/segmentation.nii.gz", label_map({"liver": 1, "tumour": 2}))
    assert [load().values for load in list_folder(tmp_path).loaders.values()] == [(1, 2)]


def test_a_black_on_white_mask_gets_a_note(tmp_path):
    image, liver = picture(tmp_path / "a.png"), region("liver", False)
    assert "black on white" in read_support(image, save(tmp_path / "white.png", ~liver)).note
    assert read_support(image, save(tmp_path / "black.png", liver)).note == ""
