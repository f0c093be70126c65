import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from monai_fss.data import (
    PH2Dataset,
    find_images,
    mask_names,
    pair_masks,
    read_geometry,
    read_mask,
    read_mask_with_geometry,
    write_mask,
)
from monai_fss.errors import InputError
from tests.io.builders import blob, ct_volume, dataset, photograph, save, save_dicom, save_series

CT = ct_volume()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(listing):
    return [source.name for source in listing.sources]


def paired(root, images, masks):
    pairing = pair_masks(find_images(touch(root / "one", *images)).sources, touch(root / "other", *masks))
    return {image.name: mask.name for image, mask in pairing.pairs.items()}


def test_images_are_found_and_the_rest_is_counted(tmp_path):
    touch(
        tmp_path, "a.b c.JPG", "é/a.Tiff", "v.nii.gz", ".DS_Store", "._a.jpg", "Thumbs.db", "list.csv", "__MACOSX/a.jpg"
    )
    save(tmp_path / "no suffix", photograph(), format="JPEG")
    save_dicom(tmp_path / "1.2.840.7", dataset(photograph()))
    for name, sop_class in (("SR1", uid.BasicTextSRStorage), ("XX_1", "1.3.46.670589.11.0.0.12.2")):
        report = dataset(photograph(), sop_class=sop_class)
        del report.Rows, report.PixelData
        save_dicom(tmp_path / name, report)
    listing = find_images(tmp_path)
    assert names(listing) == ["1.2.840.7", "a.b c.JPG", "no suffix", "v.nii.gz", "é/a.Tiff"]
    assert listing.passed_over == {
        "hidden or system file": 4,
        ".csv file": 1,
        "DICOM report": 1,
        "private DICOM file": 1,
    }


def test_outputs_inside_the_input_are_not_inputs(tmp_path, monkeypatch):
    touch(
        tmp_path,
        "a.jpg",
        "out/masks/a.png",
        "old/masks/a.png",
        "old/.monai-fss/ledger",
        "labels/final/a.png",
    )
    monkeypatch.chdir(tmp_path)
    assert names(find_images(tmp_path, exclude=["out"])) == ["a.jpg"]


def test_a_data_sets_masks_are_not_images(tmp_path):
    touch(tmp_path, "set/images/a.png", "set/masks/a.png", "ISIC_01.jpg", "ISIC_01_segmentation.png", "masks/n95.jpg")
    listing = find_images(tmp_path)
    assert names(listing) == ["ISIC_01.jpg", "masks/n95.jpg", "set/images/a.png"]
    assert listing.passed_over.total() == 2


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "in/a.jpg", "elsewhere/b.jpg")
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    (tmp_path / "in/broken.jpg").symlink_to(tmp_path / "gone")
    assert names(find_images(tmp_path / "in")) == ["a.jpg", "broken.jpg", "linked/b.jpg"]


def test_a_folder_with_no_images_says_what_it_holds(tmp_path):
    with pytest.raises(InputError, match=r"holds no images \(\.heic file: 2\)"):
        find_images(touch(tmp_path, "a.HEIC", "b.heic"))
    with pytest.raises(InputError, match="no such file or folder"):
        find_images(tmp_path / "typo")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(
            ("x.1.jpg", f"x.1{end}")
            for end in (".png", ".jpg", "_mask.png", "_segmentation.png", "_lesion.bmp", ".jpg.png")
        ),
        ("X.JPG", "x_Mask.PNG"),
        ("café.jpg", unicodedata.normalize("NFD", "café.png")),
        ("v.nrrd", "v.nii.gz"),
        ("v.nii", "v.seg.nrrd"),
        ("x_pred.png", "x_segmentation.png"),
        ("site/x.jpg", "x.png"),
        ("train/images/x.jpg", "train/labels/x.png"),
        ("X_img_7.bmp", "Y_img_7.bmp"),
    ],
)
def test_names_that_pair(tmp_path, image, mask):
    assert paired(tmp_path, [image, "lone.jpg"], [mask, "stray.png"]) == {image: mask}


@pytest.mark.parametrize(
    ("images", "masks"), [(["a.jpg"], ["b.png"]), (["p1/a.jpg"], ["p2/a.png"]), (["a1.jpg"], ["a10.png"])]
)
def test_names_that_do_not_pair(tmp_path, images, masks):
    assert paired(tmp_path, images, masks) == {}


def test_equal_stems_pair_by_folder(tmp_path):
    assert paired(tmp_path, ["p1/a.jpg", "p2/a.jpg"], ["p1/a.png", "p3/a.png"]) == {"p1/a.jpg": "p1/a.png"}


@pytest.mark.parametrize(
    ("images", "masks", "named"),
    [
        (["a.jpg", "a.bmp"], ["a.png"], ("a.jpg", "a.bmp", "a.png")),
        (["p1/a.jpg", "p2/a.jpg"], ["a.png"], ("p1/a.jpg", "p2/a.jpg", "a.png")),
        (["a.jpg"], ["a.png", "a_mask.png"], ("a.jpg", "a.png", "a_mask.png")),
    ],
)
def test_an_ambiguous_pairing_names_the_files(tmp_path, images, masks, named):
    for mask in masks:
        save(tmp_path / "other" / mask, blob())
    with pytest.raises(InputError) as error:
        paired(tmp_path, images, masks)
    assert all(name in str(error.value) for name in named)


def test_photographs_among_the_masks_are_left_aside(tmp_path):
    save(tmp_path / "other/a.jpg", photograph())
    save(tmp_path / "other/a_segmentation.png", blob())
    assert paired(tmp_path, ["a.png"], []) == {"a.png": "a_segmentation.png"}


STEMS = st.sampled_from(["a", "A", "a.jpg", "a.png", "a_mask", "a.nii", "a.b", "d/a", "images/a", "d/e/a"])
SUFFIXES = st.sampled_from([".jpg", ".JPG", ".png", ".nii.gz", ".nrrd", ".dcm"])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sets(st.builds(str.__add__, STEMS, SUFFIXES), min_size=1, max_size=8),
    st.sampled_from(["png", "nifti", "dicom-seg"]),
)
def test_written_masks_never_collide_and_pair_back(tmp_path_factory, images, format):
    root = tmp_path_factory.mktemp("names")
    sources = find_images(touch(root / "in", *images)).sources
    written = mask_names(sources, format)
    assert len(set(written.values())) == len(images)
    pairs = pair_masks(sources, touch(root / "out", *written.values())).pairs
    assert {image: mask.name for image, mask in pairs.items()} == written


def slice_masks(folder, names):
    for name, values in names.items():
        save(folder / name, values > 40)
    return folder


def test_pictures_pair_with_slices_in_name_order(tmp_path):
    save_series(tmp_path / "images", CT, names=[f"i{12 - index}.dcm" for index in range(8)])
    truth = slice_masks(tmp_path / "truth", {f"liver_{7 - index:03}.png": CT[index] for index in range(8)})
    ((image, mask),) = pair_masks(find_images(tmp_path / "images").sources, truth).pairs.items()
    geometry = read_geometry(image)
    assert np.array_equal(read_mask(mask, geometry) > 0, CT > 40)

    write_mask(CT > 40, geometry, tmp_path / "predictions/a.nii.gz")
    ((prediction, mask),) = pair_masks(find_images(tmp_path / "predictions").sources, truth).pairs.items()
    assert np.array_equal(read_mask(mask, read_mask_with_geometry(prediction)[1]) > 0, CT > 40)


def test_a_few_pictures_pair_with_the_slices_that_they_are_named_after(tmp_path):
    save_series(tmp_path / "images/case", CT)
    truth = slice_masks(tmp_path / "truth", {"case/IM2.png": CT[2], "case/IM5_mask.png": CT[5]})
    ((image, mask),) = pair_masks(find_images(tmp_path / "images").sources, truth).pairs.items()
    assert np.array_equal(
        read_mask(mask, read_geometry(image)) > 0, (CT > 40) & np.isin(range(8), (2, 5))[:, None, None]
    )


def test_one_picture_pairs_with_the_slice_that_it_is_named_after(tmp_path):
    save_series(tmp_path / "images", CT)
    truth = slice_masks(tmp_path / "truth", {"IM2.png": CT[2]})
    ((image, mask),) = pair_masks(find_images(tmp_path / "images").sources, truth).pairs.items()
    assert np.array_equal(read_mask(mask, read_geometry(image)) > 0, (CT > 40) & (np.arange(8) == 2)[:, None, None])


@pytest.mark.parametrize("numbers", [range(7), (0, 1, 2, 3, 4, 5, 6, 9), "abcdefgh"])
def test_pictures_whose_order_is_in_doubt_do_not_pair(tmp_path, numbers):
    save_series(tmp_path / "images", CT)
    truth = slice_masks(tmp_path / "truth", {f"m{number}.png": CT[0] for number in numbers})
    assert not pair_masks(find_images(tmp_path / "images").sources, truth).pairs


def test_the_real_ct_pairs_with_its_liver(shared_data):
    root = shared_data / "chaos_ct"
    ((image, mask),) = pair_masks(find_images(root / "DICOM_anon").sources, root / "Ground").pairs.items()
    expected = [np.array(Image.open(path)) for path in sorted((root / "Ground").iterdir(), reverse=True)]
    assert np.array_equal(read_mask(mask, read_geometry(image)) > 0, expected)


@pytest.mark.parametrize(
    "name", ["busi_ultrasound", "cxr_lungs", "hippocampus", "isic_full_size", "kvasir_polyps", "wbc"]
)
def test_real_sets_pair_completely(shared_data, name):
    pairing = pair_masks(find_images(shared_data / name / "images").sources, shared_data / name / "masks")
    assert (pairing.without_mask, pairing.without_image) == ([], [])


def publishers(top, case):
    folder = f"{top}/{case}/{case}"
    return f"{folder}_Dermoscopic_Image/{case}.bmp", f"{folder}_lesion/{case}_lesion.bmp"


@pytest.mark.parametrize(
    "layout",
    [
        lambda case: publishers("PH2 Dataset images", case),
        lambda case: publishers("PH2_Dataset_images", case),
        lambda case: (f"trainx/{case}.bmp", f"trainy/{case}_lesion.bmp"),
        lambda case: (f"trainx/X_img_{int(case[3:])}.bmp", f"trainy/Y_img_{int(case[3:])}.bmp"),
        lambda case: (f"X_img_{int(case[3:])}.bmp", f"Y_img_{int(case[3:])}.bmp"),
    ],
)
def test_ph2_in_each_layout(tmp_path, layout):
    expected = [layout("IMD002"), layout("IMD010")]
    touch(tmp_path, *expected[0], *expected[1], "IMD002/IMD002_roi/IMD002_R1_Label4.bmp", expected[0][1][:-3] + "jpg")
    rows = ("IMD002 ||  ||  1", "IMD003 ||  || 0", "IMD010 || Lentigo Maligna || 2")
    (tmp_path / "PH2_dataset.txt").write_text("".join(f"|| {row} || 0 | T ||\r\n" for row in rows))
    cases = PH2Dataset(tmp_path)
    assert [(Path(case["image"]), Path(case["label"])) for case in cases] == [
        (tmp_path / a, tmp_path / b) for a, b in expected
    ]
    diagnoses = ["atypical nevus", "melanoma"] if "IMD" in expected[0][0] else ["unknown"] * 2
    assert [case["diagnosis"] for case in cases] == diagnoses
    sources = find_images(tmp_path).sources
    assert [source.name for source in sources] == sorted(image for image, _ in expected)
    predictions = find_images(touch(tmp_path / "out", *mask_names(sources).values())).sources
    (tmp_path / "out").rename(tmp_path / ".out")
    assert [mask.name for mask in pair_masks(predictions, tmp_path).pairs.values()] == sorted(
        mask for _, mask in expected
    )


def test_a_ph2_case_without_its_mask_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"IMD003\.bmp: has no lesion mask"):
        PH2Dataset(touch(tmp_path, "trainx/IMD002.bmp", "trainy/IMD002_lesion.bmp", "trainx/IMD003.bmp"))


def test_the_real_ph2_has_its_diagnoses(shared_data):
    diagnoses = [case["diagnosis"] for case in PH2Dataset(shared_data / "ph2/PH2Dataset")]
    assert [diagnoses.count(name) for name in ("common nevus", "atypical nevus", "melanoma")] == [32, 32, 16]
