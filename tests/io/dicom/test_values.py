"""Greys, colours and millimetres."""

import io
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from monai_fss.data import find_images, read_geometry, read_image, read_values
from monai_fss.errors import InputError
from tests.io.builders import (
    ct_volume,
    dataset,
    edit_dicom,
    enhanced,
    items,
    photograph,
    save_dicom,
    save_nifti,
    save_series,
    with_stream,
)

CT = ct_volume()
COLOUR = photograph()
GREY = COLOUR[..., 1].copy()


@pytest.mark.parametrize("frames", [1, 4])
@pytest.mark.parametrize(
    ("fill", "vr", "padding", "rescale"),
    [
        (-2000, "SS", [-2000], {}),
        (-2000, "US", [2**16 - 2000], {}),
        (30000, "SS", [30000], {"RescaleSlope": 1.7, "RescaleIntercept": 3}),
        ([-900, -800, -700], "SS", [-700, -900], {}),
    ],
)
def test_padding_is_black_and_leaves_the_anatomy_its_greys(tmp_path, frames, fill, vr, padding, rescale):
    anatomy = np.random.default_rng(0).integers(100, 900, (frames, 12, 12)).astype(np.int16)
    padded = np.concatenate([anatomy, np.full((frames, 12, 3), fill, np.int16)], axis=2)
    pixels = []
    for volume in (anatomy, padded):
        content = enhanced(volume[0] if frames == 1 else volume, [(0, 0, 5 * z) for z in range(frames)], **rescale)
        for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False):
            content.add_new(keyword, vr, value)
        pixels.append(read_image(save_dicom(tmp_path / "a.dcm", content)).pixels)
    assert np.array_equal(pixels[1][:, :, :12], pixels[0])
    assert np.ptp(pixels[0]) == 255
    assert not pixels[1][:, :, 12:].any()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_a_voi_table_in_a_functional_group(tmp_path, groups, syntax):
    levels = (4095 * np.linspace(0, 1, 1024) ** 2).astype("<u2")
    table = items()
    table[0].add_new("LUTDescriptor", "US", [1024, 0, 12])
    table[0].add_new("LUTData", "OW", levels.tobytes())
    stored = GREY.astype(np.uint16) * 3
    content = dataset(stored, **{groups: items(FrameVOILUTSequence=items(VOILUTSequence=table))})
    content.file_meta.TransferSyntaxUID = syntax
    pixels = read_image(save_dicom(tmp_path / "a.dcm", content)).pixels[0, ..., 0]
    assert np.array_equal(pixels, np.rint(levels[stored] / 4095 * 255))


def test_a_ct_slice_has_the_same_greys_alone(tmp_path):
    volume = CT.copy()
    volume[1] = GREY[:20, :24]  # No air, and values that could be an 8-bit picture's.
    files = save_series(tmp_path / "case", volume)
    expected = read_image(tmp_path / "case").pixels
    assert np.array_equal(read_image(files[1]).pixels[0], expected[1])
    assert np.array_equal(read_image(edit_dicom(files[2], ImagePositionPatient=None)).pixels[0], expected[2])
    for voxels in (volume[3].T, volume[3:4].T):
        path = save_nifti(tmp_path / "a.nii", voxels, np.diag([-1, -1, 1, 1]))
        assert np.array_equal(read_image(path).pixels[0], expected[3])


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("options", [{"subsampling": 2}, {"subsampling": 1}, {"subsampling": 0}, {"keep_rgb": True}])
def test_a_jpeg_with_no_marker_keeps_its_colours(tmp_path, options, photometric):
    skin = (GREY[..., None] * [1, 0.75, 0.6]).astype(np.uint8)
    Image.fromarray(skin).save(stream := io.BytesIO(), "JPEG", quality=95, **options)
    marked = stream.getvalue()
    unmarked = marked[:2] + marked[4 + int.from_bytes(marked[4:6]) :]
    assert not {"jfif", "adobe"} & Image.open(io.BytesIO(unmarked)).info.keys()
    content = with_stream(dataset(skin, PhotometricInterpretation=photometric), uid.JPEGBaseline8Bit, unmarked)
    assert np.abs(read_image(save_dicom(tmp_path / "a", content)).pixels[0] - skin.astype(int)).mean() < 2


@pytest.mark.parametrize(("entries", "dtype"), [(3, np.uint8), (255, np.uint8), (301, np.uint16)])
def test_an_8_bit_palette_of_odd_length(tmp_path, entries, dtype):
    colours = np.random.default_rng(0).integers(0, 256, (entries, 3), np.uint8)
    indices = (np.arange(400).reshape(20, 20) % entries).astype(dtype)
    content = dataset(indices, "PALETTE COLOR")
    for name, table in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        content.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [entries, 0, 8])
        content.add_new(f"{name}PaletteColorLookupTableData", "OW", table.tobytes() + b"\0")
    assert np.array_equal(read_values(save_dicom(tmp_path / "a", content))[0][0], colours[indices])


def region(across=0.02, down=0.03, units=3, right=63):
    return items(
        PhysicalUnitsXDirection=units,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=across,
        PhysicalDeltaY=down,
        RegionLocationMaxX1=right,
    )


DETECTOR = {"ImagerPixelSpacing": [0.3, 0.15]}
MAGNIFIED = DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1.5}


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize(
    ("attributes", "spacing"),
    [
        (DETECTOR, (0.3, 0.15)),
        (MAGNIFIED, (0.2, 0.1)),
        (DETECTOR | {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800}, (0.2, 0.1)),
        (MAGNIFIED | {"PixelSpacing": [0.3, 0.15]}, (0.2, 0.1)),
        (MAGNIFIED | {"PixelSpacing": [0.22, 0.11]}, (0.22, 0.11)),
        ({"SequenceOfUltrasoundRegions": region()}, (0.3, 0.2)),
        ({"SequenceOfUltrasoundRegions": region(0.5, units=4) + region() + region()}, (0.3, 0.2)),
        ({"SequenceOfUltrasoundRegions": region() + region(0.04, 0.06)}, None),
        ({"SequenceOfUltrasoundRegions": region(right=127)}, None),
        ({"SequenceOfUltrasoundRegions": region(units=4)}, None),
    ],
)
def test_millimetres_are_the_patients(tmp_path, attributes, spacing, frames):
    pixels = GREY if frames == 1 else np.stack([GREY] * frames)
    geometry = read_geometry(save_dicom(tmp_path / "a", dataset(pixels, **attributes)))
    assert geometry.pixel_spacing == (spacing and pytest.approx(spacing))
    assert (geometry.placement, geometry.is_volume) == (None, frames > 1)


@pytest.mark.parametrize(
    ("syntax", "stream", "marker", "skip", "size"),
    [
        (uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(GREY, lossless=True), b"\xff\xc3", 5, ">HH"),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(GREY), b"\xff\xf7", 5, ">HH"),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(GREY, codecformat="j2k"), b"\xff\x51", 6, ">II"),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(GREY, codecformat="jp2"), b"\xff\x51", 6, ">II"),
    ],
    ids=["JPEG", "JPEG-LS", "J2K", "JP2"],
)
def test_a_stream_that_declares_a_huge_size_is_not_decoded(tmp_path, syntax, stream, marker, skip, size):
    path = save_dicom(tmp_path / "a", with_stream(dataset(GREY), syntax, bytes(stream)))
    assert np.array_equal(read_values(path)[0][0, ..., 0], GREY)
    struct.pack_into(size, huge := bytearray(stream), stream.index(marker) + skip, 25_000, 25_000)
    save_dicom(path, with_stream(dataset(GREY), syntax, bytes(huge)))
    assert peak_of_refusal(path, "holds 25000 x 25000 pixels") < 10**7


def peak_of_refusal(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_image(find_images(path).sources[0])
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
@pytest.mark.parametrize("size", [{"Rows": 12_000, "Columns": 12_000}, {"NumberOfFrames": 5_000}])
def test_a_header_that_declares_more_than_is_there_costs_no_memory(tmp_path, syntax, size):
    content = dataset(GREY)
    if syntax:
        content.compress(syntax)
    content.update(size)
    assert peak_of_refusal(save_dicom(tmp_path / "a", content), "cut off") < 10**7


@pytest.mark.parametrize(("side", "cause"), [(64, "inflates far past"), (25_000, "past the limit")])
def test_a_deflated_file_is_not_inflated_past_its_size(tmp_path, side, cause):
    content = dataset(GREY, Rows=side, Columns=side)
    content.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    whole = save_dicom(tmp_path / "a", content).read_bytes()
    start = 144 + pydicom.dcmread(tmp_path / "a").file_meta.FileMetaInformationGroupLength
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    header, zeros = (
        deflater.compress(part) + deflater.flush(zlib.Z_FULL_FLUSH)
        for part in (zlib.decompress(whole[start:], -zlib.MAX_WBITS), bytes(10**7))
    )
    (tmp_path / "a").write_bytes(whole[:start] + header + 60 * zeros + deflater.flush())
    assert peak_of_refusal(tmp_path / "a", cause) < 2 * 10**8
