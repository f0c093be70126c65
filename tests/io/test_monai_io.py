import nibabel
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset, decollate_batch
from monai.transforms import Flip, LoadImage, LoadImaged, Orientation, Resize, SaveImage, SaveImaged
from PIL import Image

from monai_fss.data import DicomReader, MaskReader, MaskWriter, ScanReader, read_geometry, read_mask
from monai_fss.errors import InputError
from tests.io.builders import (
    SAGITTAL,
    blob,
    ct_volume,
    dataset,
    exif,
    photograph,
    save,
    save_dicom,
    save_nifti,
    save_series,
)
from tests.masks import dice, picture

CT = ct_volume()
WHITE = np.float32(255)


def saver(folder, suffix):
    return SaveImage(folder, "mask", suffix, writer=MaskWriter, separate_folder=False, print_log=False)


def test_pictures_load_upright_as_channels_rows_columns(tmp_path):
    load = LoadImage(ScanReader(), ensure_channel_first=True)
    assert np.array_equal(
        load(save(tmp_path / "a.png", photograph(), exif=exif(6))),
        np.rot90(photograph(), -1).transpose(2, 0, 1) / WHITE,
    )
    load = LoadImage(DicomReader(), ensure_channel_first=True)
    assert np.array_equal(
        load(save_dicom(tmp_path / "IM1", dataset(photograph()))), photograph().transpose(2, 0, 1) / WHITE
    )
    assert DicomReader().verify_suffix(tmp_path / "IM1")
    assert not DicomReader().verify_suffix(tmp_path / "a.png")


def test_the_network_takes_what_the_reader_gives(network, samples):
    image = LoadImage(ScanReader(), ensure_channel_first=True)(samples / "a.png")
    with torch.no_grad():
        logits = network(Resize((224, 224))(image)[None])[0]
    assert dice(Resize(image.shape[1:], mode="bilinear")(logits)[0] > 0, picture(samples / "a_mask.png")) > 0.9


def test_the_affine_agrees_with_monais_own_reader(tmp_path):
    path = save_nifti(tmp_path / "a.nii", CT, np.array([[0, -2, 0, 5], [0, 0, 3, 6], [1, 0, 0, 7], [0, 0, 0, 1.0]]))
    to_ras = Orientation("RAS", labels=None)
    ours, stock = (
        to_ras(LoadImage(reader, ensure_channel_first=True)(path))
        for reader in (ScanReader(display=False), "NibabelReader")
    )
    assert np.array_equal(ours, stock)
    assert np.allclose(ours.affine, stock.affine)


def test_a_bad_file_is_not_handed_to_the_stock_readers(tmp_path):
    save(tmp_path / "a.png", photograph(), save_all=True, append_images=[Image.new("RGB", (64, 48))])
    with pytest.raises(InputError, match="animation"):
        LoadImage(ScanReader())(tmp_path / "a.png")


def test_masks_pass_through_a_data_loader_and_save_imaged(tmp_path):
    items = [{"label": save(tmp_path / f"{name}.bmp", blob())} for name in "ab"]
    load = LoadImaged("label", reader=MaskReader(binary=True), ensure_channel_first=True)
    store = SaveImaged("label", output_dir=tmp_path / "out", output_ext=".png", writer=MaskWriter, print_log=False)
    for item in decollate_batch(next(iter(DataLoader(Dataset(items, load), batch_size=2)))):
        assert item["label"].max() == 1
        store(item)
    assert [np.array_equal(Image.open(path), blob() * 255) for path in tmp_path.glob("out/*/*.png")] == [True, True]


def test_a_series_mask_is_saved_on_its_source(tmp_path):
    files = save_series(tmp_path / "case", CT, cosines=SAGITTAL)
    load = LoadImage(DicomReader(display=False), ensure_channel_first=True)
    saver(tmp_path, ".nii.gz")(load(tmp_path / "case") > 40)
    saver(tmp_path, ".dcm")(load(files[::-1]) > 40)
    geometry = read_geometry(tmp_path / "case")
    assert np.array_equal(nibabel.load(tmp_path / "case_mask.nii.gz").dataobj, CT.T > 40)
    assert np.array_equal(geometry.to_source(read_mask(tmp_path / "IM7_mask.dcm", geometry)), CT.T > 40)


def test_equal_stems_and_moved_masks_are_refused(tmp_path):
    load, store = LoadImage(MaskReader(), ensure_channel_first=True), saver(tmp_path, ".png")
    with pytest.raises(RuntimeError, match="undo that first"):
        store(Flip(0)(load(save(tmp_path / "a.png", blob()))))
    store(load(tmp_path / "a.png"))
    with pytest.raises(RuntimeError, match="exists already"):
        store(load(save(tmp_path / "a.bmp", ~blob())))
    assert np.array_equal(Image.open(tmp_path / "a_mask.png"), blob() * 255)
