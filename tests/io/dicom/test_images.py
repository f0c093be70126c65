import io
import logging
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut

from monai_fss.data import find_images, read_image, read_values
from monai_fss.errors import InputError
from tests.io.builders import PATIENT_ID, ct_volume, dataset, jpeg_dataset, photograph, save_dicom

COLOUR = photograph()
GREY = COLOUR[..., 1]
# Not pydicom's get_testdata_files, which would download more.
PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"
REFUSED = {
    "MR_truncated.dcm": "cut off",
    "JPEG2000-embedded-sequence-delimiter.dcm": "damaged",
    "badVR.dcm": "RT Dose",
    "liver": "segmentation",
    "rtdose": "RT Dose",
}
needs_dcmtk = pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="DCMTK is not installed")


def second_opinion(path, scratch):
    """The physical values of a file by DCMTK's JPEG decoders, ITK, or pydicom's own decoders."""
    content = pydicom.dcmread(path)
    syntax = content.file_meta.TransferSyntaxUID
    if syntax in uid.JPEGTransferSyntaxes and content.BitsAllocated > 8:
        if subprocess.run(["dcmdjpeg", path, scratch], capture_output=True).returncode:
            return second_opinion(PYDICOM_FILES / "JPGExtended.dcm", scratch)  # The same picture, with its scan mended.
        content = pydicom.dcmread(scratch)
    elif syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes):
        subprocess.run(["dcmdjpls" if syntax in uid.JPEGLSTransferSyntaxes else "dcmdjpeg", path, scratch], check=True)
        content = pydicom.dcmread(scratch)
    elif path.name == "GDCMJ2K_TextGBR.dcm":  # Pillow fails on it.
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEG2000TransferSyntaxes):
        content.pixel_array_options(decoding_plugin="pillow")
    if content.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(content.pixel_array, content) >> 8
    return apply_modality_lut(content.pixel_array, content)


@needs_dcmtk
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(PYDICOM_FILES.glob("*.dcm")), ids=lambda path: path.name)
def test_pydicoms_files_are_read_right_or_refused_with_a_cause(path, tmp_path):
    cause = next((cause for start, cause in REFUSED.items() if path.name.startswith(start)), None)
    if cause or not pydicom.dcmread(path, force=True).get("Rows"):
        with pytest.raises(InputError, match=cause or "not an image|no image|is not a PNG"):
            read_image(path)
        return
    values, geometry = read_values(path)
    expected = second_opinion(path, tmp_path / "decoded.dcm").reshape(values.shape)
    difference = np.abs(values.astype(float) - expected)
    is_lossy_jpeg = pydicom.dcmread(path).file_meta.TransferSyntaxUID in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    assert difference.max() <= (2 if is_lossy_jpeg else 0)
    assert read_image(path).pixels.shape[:3] == geometry.shape


def test_pydicoms_dicomdir_tree_is_grouped_and_read():
    listing = find_images(PYDICOM_FILES / "dicomdirtests")
    assert listing.passed_over["DICOMDIR"] == 8
    assert {source.name: len(source.files) for source in listing.sources if source.is_volume} == {
        "77654033/CT2": 4,
        "98892001/CT5N": 5,
    }
    for source in listing.sources:
        if not source.name.startswith("TINY_ALPHA"):  # These have no pixels.
            expected = [apply_modality_lut((part := pydicom.dcmread(file)).pixel_array, part) for file in source.files]
            assert np.allclose(np.sort(read_values(source)[0], None), np.sort(expected, None))


@needs_dcmtk
@pytest.mark.parametrize(
    "command",
    [
        "dcmcjpeg +e1",
        "dcmcjpeg +el +sv 6",
        "dcmcjpls",
        "dcmcrle",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv -F +ti",
        "dcmconv -F +te",
    ],
)
@pytest.mark.parametrize("kind", ["signed", "signed 12 bits", "colour", "cine"])
def test_lossless_syntaxes_give_the_values_back(tmp_path, command, kind):
    pixels = {"colour": COLOUR, "cine": np.stack([COLOUR, COLOUR[::-1], 255 - COLOUR])}.get(kind, ct_volume()[0])
    content = dataset(pixels, **({"BitsStored": 12, "HighBit": 11} if "12" in kind else {}))
    subprocess.run([*command.split(), save_dicom(tmp_path / "a.dcm", content), tmp_path / "IM1"], check=True)
    assert np.array_equal(read_values(tmp_path / "IM1")[0].squeeze(), pixels)


@pytest.mark.parametrize(
    ("photometric", "keep_rgb"), [("YBR_FULL_422", True), ("YBR_FULL_422", False), ("RGB", True), ("RGB", False)]
)
def test_a_jpeg_streams_markers_outrank_the_header(tmp_path, photometric, keep_rgb):
    path = save_dicom(
        tmp_path / "a.dcm", jpeg_dataset(COLOUR, photometric, quality=95, subsampling=0, keep_rgb=keep_rgb)
    )
    assert np.abs(read_image(path).pixels[0] - COLOUR.astype(int)).mean() < 2


def test_siim_files_equal_their_jpeg_streams(shared_data, recwarn):
    for source in find_images(shared_data / "siim_dicom").sources:
        stream = next(generate_frames(pydicom.dcmread(source.files[0]).PixelData, number_of_frames=1))
        expected = Image.open(io.BytesIO(stream)).resize((224, 224), Image.Resampling.BILINEAR)
        assert np.abs(read_image(source, 224).pixels[0].astype(int) - expected).mean() < 1
    assert not recwarn


def test_uncompressed_ybr_is_converted_once(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", dataset(np.array(Image.fromarray(COLOUR).convert("YCbCr")), "YBR_FULL"))
    assert np.abs(read_image(path).pixels[0] - COLOUR.astype(int)).max() <= 3


@needs_dcmtk
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID", "table"])
def test_a_radiograph_is_windowed_as_dcmtk_shows_it(tmp_path, photometric, function):
    content = dataset(GREY.astype(np.int16) * 9 - 700, photometric, RescaleSlope=2, RescaleIntercept=1500)
    if function == "table":
        table = Dataset()
        table.add_new("LUTDescriptor", "US", [4096, 200, 12])
        table.add_new("LUTData", "OW", (4095 * np.linspace(0, 1, 4096) ** 0.5).astype("<u2").tobytes())
        content.VOILUTSequence = [table]
    else:
        content.update({"WindowCenter": [2400, 9], "WindowWidth": [3000, 9], "VOILUTFunction": function})
    path = save_dicom(tmp_path / "a.dcm", content)
    subprocess.run(["dcmj2pnm", "+Wl" if function == "table" else "+Wi", "1", path, tmp_path / "a.pgm"], check=True)
    assert np.abs(read_image(path).pixels[0, ..., 0].astype(int) - Image.open(tmp_path / "a.pgm")).max() <= 1


def test_a_cine_keeps_its_frames_in_order(tmp_path):
    frames = np.stack([photograph(seed=seed) for seed in range(3)])
    save_dicom(tmp_path / "cine", dataset(frames, sop_class=uid.UltrasoundMultiFrameImageStorage))
    (source,) = find_images(tmp_path).sources
    assert source.is_volume
    assert np.array_equal(read_image(source).pixels, frames)


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEGLSLossless, "jpeg"])
def test_a_file_cut_anywhere_is_refused_and_stays_listed(tmp_path, syntax):
    content = jpeg_dataset(COLOUR) if syntax == "jpeg" else dataset(GREY)
    if syntax == uid.RLELossless:
        content.compress(syntax)
    elif syntax == uid.JPEGLSLossless:  # pydicom's encoder needs pyjpegls
        content.file_meta.TransferSyntaxUID = syntax
        content.PixelData = encapsulate([imagecodecs.jpegls_encode(np.ascontiguousarray(GREY))])
    whole = save_dicom(tmp_path / "a.dcm", content).read_bytes()
    for length in (*range(0, 700, 13), len(whole) // 2, len(whole) - 20):
        (tmp_path / "a.dcm").write_bytes(whole[:length])
        (source,) = find_images(tmp_path).sources
        with pytest.raises(InputError, match=r"a\.dcm: [^\n]*(cut off|empty)[^\n]*$"):
            read_image(source)


@needs_dcmtk
def test_a_lossless_jpeg_frame_that_is_cut_off_is_not_filled_in(tmp_path):
    subprocess.run(["dcmcjpeg", save_dicom(tmp_path / "a.dcm", dataset(GREY)), tmp_path / "b.dcm"], check=True)
    content = pydicom.dcmread(tmp_path / "b.dcm")
    content.PixelData = encapsulate([next(generate_frames(content.PixelData, number_of_frames=1))[:800]])
    with pytest.raises(InputError, match="cut off"):
        read_image(save_dicom(tmp_path / "b.dcm", content))


def test_damage_never_brings_the_patient_into_a_message(tmp_path, caplog, recwarn):
    whole = save_dicom(tmp_path / "a.dcm", dataset(GREY[:4, :4])).read_bytes()
    caplog.set_level(logging.DEBUG)
    messages = []
    for place in range(132, len(whole), 2):
        (tmp_path / "a.dcm").write_bytes(whole[:place] + b"\xf0" + whole[place + 1 :])
        try:
            read_image(find_images(tmp_path).sources[0])
        except InputError as error:
            messages.append(str(error))
    said = "".join([*messages, caplog.text, *(str(warning.message) for warning in recwarn)])
    assert len(messages) > 20
    assert "Quill" not in said
    assert PATIENT_ID not in said


@pytest.mark.parametrize("size", [{"Rows": 60_000, "Columns": 60_000}, {"NumberOfFrames": 2_000_000}])
def test_a_huge_image_is_refused_from_its_header(tmp_path, size):
    with pytest.raises(InputError, match="past the limit"):
        read_image(save_dicom(tmp_path / "a.dcm", dataset(GREY, **size)))


def test_video_is_refused_by_name(tmp_path):
    content = jpeg_dataset(COLOUR)
    content.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    with pytest.raises(InputError, match="MPEG-4"):
        read_image(save_dicom(tmp_path / "a.dcm", content))
