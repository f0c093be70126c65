import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from monai_fss.data import Episodes, FSS1000Dataset, LoadSampled, read_mask
from monai_fss.errors import InputError


def test_real_files_give_the_publishers_masks(shared_data):
    dataset = FSS1000Dataset(shared_data / "fss1000_sample", transform=LoadSampled(224))
    assert len(dataset) == 5
    for paths, item in zip(dataset.data, dataset, strict=True):
        truth = np.array(Image.open(paths["label"]).convert("L"))
        assert truth.max() == 1
        np.testing.assert_array_equal(item["label"][0], truth)
        np.testing.assert_array_equal(item["image"].permute(1, 2, 0), np.array(Image.open(paths["image"])))


def test_the_publishers_list_splits_off_240_classes(shared_data, tmp_path):
    listed = shared_data / "fss1000_sample" / "fss_test_set.txt"
    for name in [*listed.read_text().split(), "only_for_training"]:
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "1.jpg").touch()
        (tmp_path / name / "1.png").touch()
    assert len(FSS1000Dataset(tmp_path, classes=listed).classes) == 240
    assert FSS1000Dataset(tmp_path, held_out=listed).classes == ["only_for_training"]


def test_splits_share_no_class(fss1000):
    assert FSS1000Dataset(fss1000, classes=fss1000 / "test.txt").classes == ["abe's_fish", "dog"]
    assert FSS1000Dataset(fss1000, held_out=fss1000 / "test.txt").classes == ["bus", "cat"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["bus", "dog"], "held_out": ["dog"]}, "'dog', are both used and held out"),
        ({"held_out": ["Dog"]}, "lacks 1 of the listed classes, such as 'Dog'"),
        ({"classes": "no_such_list.txt"}, "cannot be read as a list"),
        ({"classes": []}, "no class is left"),
    ],
)
def test_a_wrong_split_is_refused(fss1000, options, message):
    with pytest.raises(InputError, match=message):
        FSS1000Dataset(fss1000, **options)


def test_a_wrong_folder_and_a_missing_mask_are_refused(fss1000, tmp_path):
    with pytest.raises(InputError, match="class folders"):
        FSS1000Dataset(fss1000 / "bus")
    shutil.copytree(fss1000 / "bus", tmp_path / "bus")
    (tmp_path / "bus" / "._1.jpg").touch()
    assert len(FSS1000Dataset(tmp_path)) == 6
    (tmp_path / "bus" / "3.png").unlink()
    with pytest.raises(InputError, match=r"no mask 3\.png"):
        FSS1000Dataset(tmp_path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shots", [1, 5])
def test_each_image_is_the_query_once_a_round_with_others_of_its_class(fss1000, shots, seed):
    dataset = FSS1000Dataset(fss1000)
    episodes = Episodes(dataset, shots, rounds=2, seed=seed).indices
    assert Counter(query for query, *_ in episodes) == dict.fromkeys(range(24), 2)
    for episode in episodes:
        assert len(set(episode)) == shots + 1
        assert len({dataset[index]["class_name"] for index in episode}) == 1
    assert [episode[:2] for episode in episodes] == Episodes(dataset, 1, rounds=2, seed=seed).indices
    assert episodes != Episodes(dataset, shots, rounds=2, seed=seed + 1).indices


def test_support_masks_come_only_with_annotation(fss1000):
    dataset = FSS1000Dataset(fss1000, transform=LoadSampled(32))
    episode = Episodes(dataset, 5)[0]
    assert episode["support"].shape == (5, 3, 32, 32)
    for image, mask in zip(episode["support"], episode["support_mask"], strict=True):
        assert ((image[0] > 170) != mask[0].bool()).sum() < 30
    assert Episodes(dataset, 5, annotated=False)[0].keys() == {"image", "label", "class_id", "support"}
    with pytest.raises(InputError, match="6 images, too few"):
        Episodes(dataset, 6)


@pytest.mark.parametrize(
    ("colour", "stray"), [((1, 1, 1), (1, 1, 0)), ((1, 1, 1), (0, 1, 1)), ((255,) * 3, (255, 255, 254))]
)
def test_a_pixel_that_is_off_by_rounding_belongs_to_the_object(tmp_path, colour, stray):
    mask = np.zeros((8, 8, 3), np.uint8)
    mask[:4], mask[0, 0] = colour, stray
    Image.fromarray(mask).save(tmp_path / "1.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "1.png")[0], mask.max(2))
