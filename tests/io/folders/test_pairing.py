import random
import time
from pathlib import Path

import pytest

from monai_fss.errors import InputError
from monai_fss.io.folders import case_folders, pairing
from monai_fss.io.folders.sources import Listing, Source


def named(root, *names):
    return [Source(name, (Path(root, name),), name.endswith(".nii.gz")) for name in names]


@pytest.fixture
def pair(monkeypatch):
    """Pairs sources that need not exist."""

    def run(images, masks):
        monkeypatch.setattr(pairing, "find_masks", lambda *_, **__: Listing(masks, {}))
        return pairing.pair_masks(images, "nowhere")

    return run


@pytest.fixture
def paired(pair):
    def run(images, masks):
        pairs = pair(named("in", *images), named("truth", *masks)).pairs
        return {image.name: mask.name for image, mask in pairs.items()}

    return run


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("imagesTr", "labelsTr"),
        ("imagesTs", "predictions"),
        ("JPEGImages", "SegmentationClass"),
        ("raw_images", "binary_masks"),
        ("LiverImages", "LiverMasks"),
        ("p1/DICOM_anon", "p1/Ground"),
        ("p1_images", "masks/p1"),
        ("image_03", "seg_03"),
        ("lesion_1", "lesion_1/masks"),
        ("site/p1", "p1"),
        ("trainx", "trainy"),
        ("IMD002/IMD002_Dermoscopic_Image", "IMD002/IMD002_lesion"),
        ("ISIC2018_Task1-2_Training_Input", "ISIC2018_Task1_Training_GroundTruth"),
        ("ISIC-2017_Training_Data", "ISIC-2017_Training_Part1_GroundTruth"),
    ],
)
def test_folders_that_agree(paired, one, other):
    assert paired([f"{one}/x.jpg"], [f"{other}/x.png"])
    assert paired([f"{other}/x.jpg"], [f"{one}/x.png"])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("lesion_1", "lesion_2"),
        ("lesion_1", "lesion_1_2"),
        ("lesion_1", "nevus_1"),
        ("LesionA", "LesionB"),
        ("lesion", "normal"),
        ("lesion", "no_lesion"),
        ("image_set_a", "image_set_b"),
        ("seg_03", "seg_04"),
        ("image_6", "label_7"),
        ("p1", "p2_masks"),
        ("p1", "p1_b"),
        ("p1/lesion_1", "p1/lesion_2"),
        ("1/1", "1/2"),
        ("1/2", "2/1"),
        ("Segovia", "Madrid"),
        ("prednisone", "placebo"),
        ("imagesTs", "labelsTr"),
        ("train_images", "test_masks"),
    ],
)
def test_folders_that_contradict(paired, one, other):
    assert not paired([f"{one}/x.jpg"], [f"{other}/x.png"])
    assert not paired([f"{other}/x.jpg"], [f"{one}/x.png"])


@pytest.mark.parametrize(
    "expected",
    [
        {"imagesTr/a_001_0000.nii.gz": "labelsTr/a_001.nii.gz", "imagesTs/a_001_0000.nii.gz": "labelsTs/a_001.nii.gz"},
        {"a_0000_0000.png": "a_0000.png", "a_0001_0000.png": "a_0001.png"},
        {"a.nii.gz": "imagesTr/a_0000.nii.gz"},  # a true mask, and the prediction for its image
        {"x_0000.png": "x_0000.png", "x_0001.png": "x_0001.png"},
        {"x_0000.png": "x_0000_mask.png", "x.png": "x.png"},
    ],
)
def test_the_first_channel_takes_the_mask_of_its_case(paired, expected):
    assert paired(expected, expected.values()) == expected


def test_frames_keep_their_own_masks(paired):
    assert paired(["x_0000.png"], ["x_0000.png", "x.png"]) == {"x_0000.png": "x_0000.png"}
    assert not paired(["x.png"], ["x_0000.png", "x_0001.png"])
    assert not paired(["x_0001.png"], ["x.png"])


def test_masks_may_share_a_file(pair):
    a, b, stray = (Source(name, (Path("all.json"),)) for name in ("a.jpg", "b.jpg", "c.jpg"))
    result = pair(named("in", "a.jpg", "b.jpg"), [a, b, stray])
    assert (list(result.pairs.values()), result.without_image) == ([a, b], [stray])


def test_rival_outlines_are_named_and_not_read_as_photographs(pair):
    with pytest.raises(InputError, match=r"more than one mask \(one.json and two.json"):
        pair(named("in", "a.jpg"), [Source("a.jpg", (Path(file),)) for file in ("one.json", "two.json")])


def test_the_index_finds_what_comparing_all_finds():
    rng = random.Random(0)
    parts = ["images", "p1", "p2", "p1_masks", "lesion_1", "lesion_2", "1", "2", "site_a"]
    paths = ["/".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(60)]
    index = case_folders.FolderIndex((path, path) for path in paths)
    for path in paths:
        assert index.agreeing(path) == [one for one in paths if case_folders.FolderIndex([(one, 0)]).agreeing(path)]


@pytest.mark.parametrize("slices", [False, True])
def test_pairing_is_linear_in_patients(pair, slices):
    def seconds(patients):
        folders = [f"site/patient_{number}" for number in range(patients)]
        if slices:
            images = [Source(f"{folder}/ct", (Path("1.dcm"), Path("2.dcm")), True) for folder in folders]
        else:
            images = named("in", *(f"{folder}/visit/1.jpg" for folder in folders))
        masks = named("truth", *(f"{folder}/masks/{k}.png" for folder in folders for k in range(1, 2 + slices)))
        start = time.process_time()
        pairs = pair(images, masks).pairs
        assert [mask.name.partition("/masks")[0] for mask in pairs.values()] == folders
        return time.process_time() - start

    assert seconds(2000) < 30 * seconds(200)  # a hundred times, were it quadratic
