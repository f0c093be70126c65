"""NRRD, MetaImage, Analyze and TIFF stacks: their axes, their units, their other files and their limits."""

import bz2
import gzip
import tracemalloc
import zlib

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile

from monai_fss.data import find_images, mask_names, read_geometry, read_image, read_values, write_mask
from monai_fss.errors import InputError
from tests.io.builders import ct_volume, photograph, save_nifti

CT = ct_volume()
COLOURS = np.stack([photograph(20, 24, seed) for seed in range(5)])  # (Z, Y, X, 3)
NRRD = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nencoding: {encoding}\n{more}\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = {sizes}\nElementType = MET_UCHAR\n{more}ElementDataFile = {file}\n"


def stored(path):
    """(frames, rows, columns, channels), as SimpleITK gives them."""
    values, geometry = read_values(path)
    return np.stack([geometry.to_source(channel).T for channel in np.moveaxis(values, -1, 0)], axis=-1)


def write_nrrd(path, sizes="4 4 4", encoding="raw", more="", data=bytes(64)):
    path.write_bytes(NRRD.format(sizes=sizes, encoding=encoding, more=more).encode() + data)
    return path


def write_meta(path, sizes="4 4 4", more="", file="LOCAL", data=bytes(64)):
    path.write_bytes(META.format(sizes=sizes, more=more, file=file).encode() + data)
    return path


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nhdr", "a.hdr", "a.img.gz"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("voxels", [CT, CT / np.float32(3), COLOURS], ids=["int16", "float32", "colour"])
def test_each_format_is_one_image_whose_digest_covers_its_voxels(tmp_path, name, compressed, voxels):
    voxels = voxels.copy()
    voxels.flat[:4] = 8, 5, 6, 0  # As 16 bits, these look like the start of a DICOM file.
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(voxels), tmp_path / name, compressed)
    (source,) = find_images(tmp_path).sources
    assert mask_names([source]) == {source: "a.nii.gz"}
    assert np.array_equal(stored(source).reshape(voxels.shape), voxels)
    before, largest = source.digest(), max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-40])
    assert source.digest() != before
    with pytest.raises(InputError, match="cut off"):
        read_image(source)


@pytest.mark.parametrize("skip", [5, -1])
def test_a_metaimage_may_skip_a_header_and_be_big_endian(tmp_path, skip):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/scan 1.bin").write_bytes(b"12345" + CT.astype(">i2").tobytes())
    path = write_meta(
        tmp_path / "a.mhd", "24 20 8", f"ElementByteOrderMSB = True\nHeaderSize = {skip}\n", "data/scan 1.bin", b""
    )
    path.write_text(path.read_text().replace("UCHAR", "SHORT"))
    assert np.array_equal(stored(path)[..., 0], SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)))
    assert np.array_equal(stored(path)[..., 0], CT)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr", ".mha", ".nrrd"])
@pytest.mark.parametrize(
    "name", ["../b.raw", "..\\b.raw", "{}/b.raw", "c/../../b.raw", "LIST", "b%d.raw 1 4 1", "gone.raw"]
)
def test_a_header_names_only_one_file_in_its_own_folder(tmp_path, suffix, name):
    (tmp_path / "b.raw").write_bytes(bytes(64))
    (tmp_path / "images/c").mkdir(parents=True)
    path, name = tmp_path / f"images/a{suffix}", name.format(tmp_path)
    write_meta(path, file=name, data=b"") if "m" in suffix else write_nrrd(path, more=f"data file: {name}\n", data=b"")
    (source,) = find_images(tmp_path / "images").sources
    before = source.digest()
    (tmp_path / "b.raw").write_bytes(bytes(range(64)))
    assert source.digest() == before
    with pytest.raises(InputError, match=r"outside its own folder|list of files|no gone\.raw|in another file"):
        read_image(source)


def test_half_of_a_pair_names_the_other(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(CT, None), tmp_path / "a.img")
    with pytest.raises(InputError, match=r"voxels of a\.hdr"):
        read_image(tmp_path / "a.img")
    (tmp_path / "a.img").unlink()
    with pytest.raises(InputError, match=r"has no a\.img"):
        read_image(tmp_path / "a.hdr")


@pytest.mark.parametrize("kind", ["RGB-color", "vector", "3-color"])
@pytest.mark.parametrize("voxels", [COLOURS, COLOURS[0]], ids=["volume", "picture"])
@pytest.mark.parametrize("place", [0, 1, -1])
def test_an_nrrds_colours_may_lie_along_any_axis(tmp_path, kind, voxels, place):
    kinds, directions = ["domain"] * (voxels.ndim - 1), np.eye(voxels.ndim - 1).tolist()
    kinds.insert(place % voxels.ndim, kind)
    directions.insert(place % voxels.ndim, [np.nan] * len(directions))
    header = {"kinds": kinds, "space dimension": voxels.ndim - 1, "space directions": np.array(directions)}
    nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(voxels.T, 0, place), header)
    assert np.array_equal(stored(tmp_path / "a.nrrd").reshape(voxels.shape), voxels)


def test_a_list_of_pictures_in_an_nrrd_is_not_taken_for_slices(tmp_path):
    with pytest.raises(InputError, match="holds 4 volumes"):
        read_image(write_nrrd(tmp_path / "a.nrrd", more="kinds: domain domain list\n"))


SPACE = "space: LPS\nspace directions: (2,0,0) (0,2,0) (0,0,3)\n"


@pytest.mark.parametrize(
    ("write", "more", "spacing"),
    [
        (write_nrrd, SPACE, (3, 2, 2)),
        (write_nrrd, SPACE + 'space units: "microns" "µm" "um"\n', (0.003, 0.002, 0.002)),
        (write_nrrd, SPACE + 'space units: "cm" "cm" "m"\n', (3000, 20, 20)),
        (write_nrrd, SPACE + 'space units: "pixel" "pixel" "pixel"\n', None),
        (write_nrrd, 'spacings: 2 2 3\nunits: "nm" "nm" "um"\n', (0.003, 2e-6, 2e-6)),
        (write_nrrd, "spacings: 2 2 nan\n", None),
        (write_nrrd, "spacings: 2 2 3\nkinds: domain domain time\n", None),
        (write_nrrd, "", None),
        (write_meta, "ElementSpacing = 2 2 3\n", (3, 2, 2)),
        (write_meta, "ElementSize = 2 2 3\n", (3, 2, 2)),
        (write_meta, "DistanceUnits = um\nElementSpacing = 2 2 3\n", (0.003, 0.002, 0.002)),
        (write_meta, "", None),
    ],
)
def test_millimetres_are_only_those_that_a_header_states(tmp_path, write, more, spacing):
    assert read_geometry(write(tmp_path / "a", more=more)).spacing == pytest.approx(spacing)


@pytest.mark.parametrize(
    ("affine", "step", "units", "expected"),
    [(None, 1, 0, None), (None, 0, 2, None), (None, 1, 2, 1), (None, 2, 0, 2), (None, 2, 3, 0.002)]
    + [(np.eye(4), 1, units, expected) for units, expected in ((0, 1), (58, 1), (59, 0.001), (5, 1), (255, 1))],
)
def test_a_niftis_units(tmp_path, affine, step, units, expected):
    image = nibabel.Nifti1Image(CT, affine)
    image.header["xyzt_units"], image.header["pixdim"][1:4] = units, step
    nibabel.save(image, tmp_path / "a.nii")
    assert read_geometry(tmp_path / "a.nii").spacing == pytest.approx(expected and (expected,) * 3)


def write_stack(path, values, axes, kind, **metadata):
    options = {"photometric": "minisblack", "metadata": {"axes": axes, **metadata}}
    tifffile.imwrite(path, values, **options, **({} if kind == "shaped" else {kind: True}))
    return path


@pytest.mark.parametrize(
    ("kind", "axes"), [("imagej", "ZCYX"), ("imagej", "TCYX"), ("ome", "CZYX"), ("ome", "ZCYX"), ("shaped", "CZYX")]
)
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("depth", [1, 5])
def test_a_tiffs_channels_are_colours(tmp_path, kind, axes, channels, depth):
    expected = COLOURS[:depth] * (np.arange(3) < channels)
    order = ["ZYXC".index(axis) for axis in axes.replace("T", "Z")]
    write_stack(tmp_path / "a.tif", expected[..., :channels].transpose(order), axes, kind)
    (source,) = find_images(tmp_path).sources
    assert source.is_volume == (depth > 1)
    assert np.array_equal(read_image(source).pixels, expected)


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
@pytest.mark.parametrize(("axes", "cause"), [("TZYX", "2 time points x 5 slices"), ("ZCYX", "2 slices x 5 channels")])
def test_a_tiff_of_more_axes_is_refused(tmp_path, kind, axes, cause):
    with pytest.raises(InputError, match=cause):
        read_image(write_stack(tmp_path / "a.tif", np.zeros((2, 5, 8, 9), np.uint8), axes, kind))


def test_a_stack_with_one_directory_is_read_whole_or_not_at_all(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOURS[..., 0], imagej=True, truncate=True, metadata={"axes": "ZYX"})
    assert np.array_equal(read_image(path).pixels, COLOURS[..., :1])
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(InputError, match="cut off"):
        read_image(path)


def test_a_stack_has_the_spacing_that_it_states_and_its_mask_lies_on_it_in_itk(tmp_path):
    imagej = {"imagej": True, "resolution": (4, 2)}
    ome = {"axes": "ZYX", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    for options, spacing, in_plane in (
        (imagej | {"metadata": {"axes": "ZYX", "unit": "um", "spacing": 2}}, (0.002, 0.0005, 0.00025), True),
        (imagej | {"metadata": {"axes": "TYX", "unit": "\\u00B5m", "spacing": 2}}, None, True),
        (imagej | {"metadata": {"axes": "ZYX", "unit": "pixel"}}, None, False),
        ({"ome": True, "metadata": ome, "resolution": (4e4, 2e4), "resolutionunit": 3}, (0.002, 0.0005, 0.00025), True),
        ({"resolution": (72, 300)}, None, False),
    ):
        tifffile.imwrite(tmp_path / "a.tif", COLOURS[..., 0], **options)
        geometry = read_geometry(tmp_path / "a.tif")
        assert geometry.spacing == pytest.approx(spacing)
        assert geometry.plane_spacing == pytest.approx((0.0005, 0.00025) if in_plane else None)
        write_mask(np.ones(geometry.shape, bool), geometry, tmp_path / "a.nii")
        mask, image = (SimpleITK.ReadImage(tmp_path / name) for name in ("a.nii", "a.tif"))
        assert mask.GetSpacing() == pytest.approx(image.GetSpacing())


def assert_refused_cheaply(path, cause):
    with pytest.raises(InputError):
        read_image(path)  # This loads the libraries.
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_image(path, 224)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_the_limit_is_on_the_slices_that_the_network_gets(tmp_path):
    sideways = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
    for path in (
        save_nifti(tmp_path / "a.nii.gz", np.zeros((8, 8, 30_000), np.uint8), np.eye(4)),
        save_nifti(tmp_path / "b.nii.gz", np.zeros((30_000, 8, 8), np.uint8), sideways),
        write_nrrd(tmp_path / "a.nrrd", "8 8 30000"),
        write_meta(tmp_path / "a.mha", "8 8 30000"),
    ):
        assert_refused_cheaply(path, "past the limit")


def test_small_slices_count_at_the_networks_size(tmp_path):
    with pytest.raises(InputError, match="limit of 10,699 slices of 448 x 448"):
        read_image(save_nifti(tmp_path / "a.nii", np.zeros((4, 4, 11_000), np.uint8), np.eye(4)), 448)


def test_a_file_costs_no_more_than_both_its_header_and_its_data_allow(tmp_path):
    zeros, small = bytes(2**24), nibabel.Nifti1Image(np.zeros((4, 4, 4), np.uint8), np.eye(4))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(small.to_bytes() + zeros))
    for path in (
        tmp_path / "a.nii.gz",
        write_nrrd(tmp_path / "a.nrrd", encoding="gzip", data=gzip.compress(zeros)),
        write_nrrd(tmp_path / "b.nrrd", encoding="bzip2", data=bz2.compress(zeros)),
        write_meta(tmp_path / "a.mha", more="CompressedData = True\n", data=zlib.compress(zeros)),
    ):
        assert_refused_cheaply(path, "inflates past")
    small.header.set_data_shape((1000, 1000, 1000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(small.header.binaryblock + bytes(99)))
    for path in (tmp_path / "a.nii.gz", write_meta(tmp_path / "a.mha", "1000 1000 1000")):
        assert_refused_cheaply(path, "cut off")


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_nrrd_that_does_not_tell_colours_from_slices_is_refused(tmp_path, order):
    nrrd.write(str(tmp_path / "a.nrrd"), photograph(), index_order=order)
    with pytest.raises(InputError, match="colours or slices"):
        read_image(tmp_path / "a.nrrd")
