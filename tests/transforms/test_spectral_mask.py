import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged
from PIL import Image

from monai_fss.errors import InputError
from monai_fss.transforms import SpectralMask, SpectralMaskd
from tests.masks import dice


@pytest.fixture(scope="module")
def ellipse():
    rows, columns = np.indices((150, 260))
    truth = ((rows - 70) / 35) ** 2 + ((columns - 140) / 60) ** 2 < 1
    colours = np.where(truth, np.reshape([90, 50, 40], (3, 1, 1)), np.reshape([220, 170, 150], (3, 1, 1)))
    return (colours + np.random.default_rng(0).integers(-8, 8, colours.shape)).astype(np.uint8), truth


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda image: torch.from_numpy(image) / 255, lambda image: MetaTensor(image).float()]
)
def test_the_mask_is_the_object_in_the_kind_of_its_image(ellipse, convert):
    image = convert(ellipse[0])
    mask = SpectralMask()(image)
    assert type(mask) is type(image)
    assert mask.shape == (1, 150, 260)
    assert dice(np.asarray(mask)[0], ellipse[1]) > 0.9


def test_the_box_is_the_objects_bounds(ellipse):
    bounds = np.zeros((150, 260))
    bounds[36:105, 81:200] = 1
    assert dice(SpectralMask(box=True)(ellipse[0])[0], bounds) > 0.9


def test_the_dictionary_version_follows_monais_own_loader(ellipse, tmp_path):
    Image.fromarray(ellipse[0].transpose(1, 2, 0)).save(tmp_path / "a.png")
    load = LoadImaged("image", reader="PILReader", ensure_channel_first=True)
    data = Compose([load, SpectralMaskd("image", new_key_prefix="mask_")])({"image": tmp_path / "a.png"})
    assert data["image"].shape == (3, 260, 150)
    assert dice(data["mask_image"].numpy()[0].T, ellipse[1]) > 0.9


def test_a_blank_image_has_no_object_and_a_channel_last_one_is_refused():
    assert not SpectralMask()(np.full((1, 40, 50), 0.5)).any()
    with pytest.raises(InputError, match="channel-first"):
        SpectralMask()(np.zeros((40, 50, 3)))
