import numpy as np
import pytest
from PIL import Image

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.support.box_table import read_boxes
from monai_fss.support.files import list_folder
from monai_fss.support.support import Box
from monai_fss.support.support_set import load_support
from tests.io.builders import blob, ct_volume, save, save_series


@pytest.fixture
def folder(tmp_path, shapes):
    for part in ("images", "masks"):
        (tmp_path / part).mkdir()
    for seed, name in enumerate("ab"):
        scan, disc, _ = shapes(seed)
        Image.fromarray(scan.pixels[0]).save(tmp_path / "images" / f"{name}.png")
        Image.fromarray(255 * disc).save(tmp_path / "masks" / f"{name}_mask.png")
    return tmp_path


def test_a_folder_paths_and_arrays_teach_the_same(toy, folder, shapes):
    paths = [(str(folder / f"images/{name}.png"), folder / f"masks/{name}_mask.png") for name in "ab"]
    arrays = [(scan.pixels[0], 255 * disc) for scan, disc, _ in map(shapes, (0, 1))]
    assert len({load_support(toy(), support).fingerprint for support in (folder, paths, arrays)}) == 1


def test_numbered_objects_teach_as_their_binary_copy(toy, folder):
    y, x = np.mgrid[:96, :128]
    numbered = np.uint8((8 * (y // 16) + x // 16 + 1) * ((y % 16 < 10) & (x % 16 < 10)))
    prototypes = []
    for mask in (numbered, np.uint8(255) * (numbered > 0)):
        for path in (folder / "masks").iterdir():
            Image.fromarray(mask).save(path)
        load_support(network := toy(), folder)
        prototypes.append(network.prototype.readout.numpy())
    assert np.array_equal(*prototypes)


def test_a_dataset_json_stands_for_its_folder(toy, folder):
    (folder / "images").rename(folder / "imagesTr")
    (folder / "masks").rename(folder / "labelsTr")
    (folder / "dataset.json").write_text('{"labels": {"background": 0, "disc": 1}}')
    assert list(load_support(toy(), folder / "dataset.json").labels.values()) == ["disc"]


def test_images_beside_a_masks_folder_need_no_images_folder(toy, folder):
    expected = load_support(toy(), folder).fingerprint
    for image in (folder / "images").iterdir():
        image.rename(folder / image.name)
    (folder / "images").rmdir()
    (folder / "masks").rename(folder / "Masks")
    assert load_support(toy(), folder).fingerprint == expected


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("ISIC_000000{}.jpg", "ISIC_000000{}_segmentation.png"),
        ("trainx/IMD00{}.bmp", "trainy/IMD00{}_lesion.bmp"),
    ],
)
def test_masks_in_a_publishers_layout_are_used(toy, folder, tmp_path_factory, image, mask):
    other = tmp_path_factory.mktemp("publisher")
    for number, name in enumerate("ab"):
        for old, new in ((f"images/{name}.png", image), (f"masks/{name}_mask.png", mask)):
            (other / new).parent.mkdir(exist_ok=True)
            Image.open(folder / old).save(other / new.format(number))
    assert load_support(toy(), other).notes[0] == "Supports: 2 with a mask."


def test_masks_one_folder_down_are_not_ignored(toy, folder):
    (folder / "train").mkdir()
    for part in ("images", "masks"):
        (folder / part).rename(folder / "train" / part)
    assert load_support(toy(), folder).notes[0] == "Supports: 2 with a mask."


def blank(size):
    return Image.new("L", size)


@pytest.mark.parametrize("name", ["mask", "labels", "images/masks"])
def test_masks_under_another_name_teach_the_same(folder, name):
    expected = [load().masks for load in list_folder(folder).loaders.values()]
    (folder / "masks").rename(folder / name)
    for load, masks in zip(list_folder(folder).loaders.values(), expected, strict=True):
        assert np.array_equal(load().masks, masks)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda root: (root / "masks/b_mask.png").rename(root / "masks/c.png"), "no mask for b.png.*c.png"),
        (lambda root: blank((96, 128)).save(root / "masks/b_mask.png"), "b_mask.png.*96 x 128"),
        (lambda root: (root / "images/b.png").write_bytes(b""), "b.png.*empty"),
        (lambda root: [blank((128, 96)).save(path) for path in (root / "masks").iterdir()], "no object.*a.png, b.png"),
        (lambda root: (root / "masks").rename(root / "labels").joinpath("b_mask.png").unlink(), "no mask for b.png"),
        (lambda root: (root / "masks").rename(root / "labels").joinpath("c.xml").write_text("<roi >"), "not read"),
        (lambda root: (root / "boxes.csv").write_text("image\n"), "both masks/ and boxes.csv"),
    ],
)
def test_a_faulty_folder_is_refused_by_name(toy, folder, spoil, named):
    spoil(folder)
    with pytest.raises(InputError, match=named):
        load_support(toy(), folder)


@pytest.mark.parametrize(
    ("support", "named"),
    [
        ([], "empty"),
        (["a.png"], "support 1 must be a pair"),
        (("a.png", "a_mask.png"), "must be a pair"),
        ([(np.zeros((9, 9)), np.ones((5, 5)))], "support 1: the mask's shape"),
        ([(np.zeros((9, 9)), None)], "no object anywhere: support 1"),
        ([(np.zeros((9, 9)), Box(0, 0, 40, 40))], "outside its image of 9 x 9"),
        ([(np.zeros((90, 90)), Box(0.1, 0.2, 0.7, 0.8))], "in pixels"),
        ("absent", "absent: no such"),
    ],
)
def test_faulty_pairs_are_refused(toy, support, named):
    with pytest.raises(InputError, match=named):
        load_support(toy(), support)


def test_a_pair_may_be_a_series_and_a_folder_with_a_picture_for_each_slice(toy, tmp_path):
    save_series(tmp_path / "series", ct_volume((4, 48, 64)))
    for index in range(4):
        save(tmp_path / "drawn" / f"liver_{index}.png", blob() * np.uint8(255 * (index > 0)))
    pairs = [(tmp_path / "series", tmp_path / "drawn")]
    assert "3 of its 4 slices are drawn" in " ".join(load_support(toy(), pairs).notes)
    (tmp_path / "drawn/liver_1.png").unlink()
    with pytest.raises(InputError, match="drawn"):
        load_support(toy(), pairs)


def test_a_label_that_no_mask_holds_is_refused(toy, folder):
    with pytest.raises(InputError, match=r"value 128; there is 255 in a\.png"):
        load_support(toy(), folder, "128=cytoplasm")


IMAGES = [Source(name, ()) for name in ("007.jpg", "sub/é b.png")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,x0,y0,x1,y1\n007.jpg,10,20,30.5,40\nsub/é b.png,,,,\n", "utf-8"),
        ("Image;X0;Y0;X1;Y1\r\n7;10;20;30,5;40\r\né b;;;;\r\n;;;;\r\n", "cp1252"),
        ("File Name\tx_min\ty_min\tx_max\ty_max\nimages\\007.JPG\t10\t20\t30.5\t40\nsub\\é b.png\n", "utf-16"),
        ('filename,x,y,width,height\n"C:\\scans\\007.jpg",10,20,20.5,20\nsub/e\u0301 b.png,,,,\n', "utf-8-sig"),
        ("image,x0,y0,x1,y1\n/upload/1/007.jpg,10,20,30.5,40\n/upload/1/é b.png,,,,\n", "utf-8"),
        ("image,x1,x2,y1,y2,label\n007,10,30.5,20,40,lesion\nsub/é b,,,,,\n", "utf-8"),
        ("filename,width,height,xmin,ymin,xmax,ymax\n007.jpg,99,99,10,20,30.5,40\né b.png,99,99\n", "utf-8"),
    ],
)
def test_boxes_are_read_as_spreadsheets_save_them(tmp_path, text, encoding):
    (tmp_path / "boxes.csv").write_bytes(text.encode(encoding))
    assert read_boxes(tmp_path / "boxes.csv", IMAGES) == ({IMAGES[0]: [Box(10, 20, 30.5, 40)], IMAGES[1]: []}, {})


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ("image,a,b,c,d\n007,1,2,3,4", "needs the columns"),
        ("image,x0,y0,x1,y1\n007,1,2,3,4", "no row for sub/é b.png"),
        ("image,x0,y0,x1,y1\n008,1,2,3,4", "'008': there is no such image"),
        ("image,x0,y0,x1,y1\n007,1,2,,4", "'007': '' is not a number"),
        ("image,x0,y0,x1,y1,label\n007,1,2,3,4,a\n007,1,2,3,4,", "label is empty"),
    ],
)
def test_faulty_boxes_are_refused(tmp_path, rows, named):
    (tmp_path / "boxes.csv").write_text(rows, "utf-8")
    with pytest.raises(InputError, match=named):
        read_boxes(tmp_path / "boxes.csv", IMAGES)


def test_boxes_can_name_several_labels(toy, tmp_path, shapes):
    scan, *masks = shapes(0)
    Image.fromarray(scan.pixels[0]).save(tmp_path / "a.png")
    corners = [",".join(map(str, Image.fromarray(mask).getbbox())) for mask in masks]
    (tmp_path / "boxes.csv").write_text(f"image,x0,y0,x1,y1,label\na,{corners[0]},disc\na,{corners[1]},square\n")
    support = load_support(toy(), tmp_path)
    assert support.labels == {1: "disc", 2: "square"}
    areas = [(support.examples[0].mask == value).mean() for value in (1, 2)]
    assert areas == pytest.approx([mask.mean() for mask in masks], rel=0.1)
    assert load_support(toy(), tmp_path, "9=square").labels == {9: "square"}
