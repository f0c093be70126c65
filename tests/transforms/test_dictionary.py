"""The pipeline's parts in a MONAI user's hands: tensors in memory, data loaders, `Invertd` and an evaluator."""

import copy

import nibabel
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from monai.engines import SupervisedEvaluator
from monai.inferers import SimpleInferer
from monai.transforms import Compose, Flipd, Invertd, LoadImage, LoadImaged, Orientation
from scipy import ndimage

from monai_fss import InputError, Segmenter
from monai_fss.data import ScanReader, read_image
from monai_fss.inference import FewShotInferer
from monai_fss.transforms import CleanUpd, LoadScand, RestoreMaskd
from monai_fss.transforms.loading import load_scan
from tests.masks import dice, picture

AFFINE = np.array([[0, -0.5, 0, 10], [0.7, 0, 0, -3], [0, 0, -4, 7], [0, 0, 0, 1]])
load = LoadImage(ensure_channel_first=True)


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    """The files of an off-centre ball with two labels, and its mask."""
    x, y, z = np.indices((40, 56, 5))
    mask = ((np.hypot(x - 15, y - 34) < 9 + z) * (1 + (y > 34))).astype(np.uint8)
    voxels = 300 * mask.astype(np.float32) + np.random.default_rng(0).normal(200, 10, mask.shape).astype(np.float32)
    paths = [tmp_path_factory.mktemp("volume") / name for name in ("scan.nii", "mask.nii")]
    for path, array in zip(paths, (voxels, mask), strict=True):
        nibabel.save(nibabel.Nifti1Image(array, AFFINE), path)
    return *paths, mask


@pytest.fixture(scope="module")
def segmenter(network):
    return Segmenter(network=network)


@pytest.mark.parametrize(
    "read",
    [
        load,
        LoadImage(),
        LoadImage(reader=ScanReader(), ensure_channel_first=True),
        lambda path: picture(path).transpose(2, 0, 1),
        lambda path: torch.from_numpy(picture(path)).permute(2, 0, 1) / 255,
        lambda path: MetaTensor(picture(path).transpose(2, 0, 1)),
    ],
)
def test_a_picture_in_memory_gives_the_network_the_files_pixels(samples, read):
    assert np.array_equal(load_scan(read(samples / "a.png"), 224).pixels, read_image(samples / "a.png", 224).pixels)


@pytest.mark.parametrize("read", [load, LoadImage(), lambda path: Orientation("SLA")(load(path))])
def test_a_volume_in_memory_gives_the_network_the_files_pixels(volume, read):
    scan, expected = load_scan(read(volume[0]), 64), read_image(volume[0], 64)
    assert np.array_equal(scan.pixels, expected.pixels)
    assert scan.geometry.spacing == pytest.approx(expected.geometry.spacing)


def test_a_ct_from_our_reader_is_not_windowed_twice(tmp_path):
    hounsfield = np.random.default_rng(0).choice([-1000, -100, 40, 100], (30, 20, 6)).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(hounsfield, AFFINE), tmp_path / "ct.nii")
    for display in (True, False):
        image = LoadImage(reader=ScanReader(display), ensure_channel_first=True)(tmp_path / "ct.nii")
        assert np.array_equal(load_scan(image, 64).pixels, read_image(tmp_path / "ct.nii", 64).pixels)


@pytest.mark.parametrize("shape", [(9,), (1, 3, 20, 20), (5, 20, 20, 20), (1, 1, 20, 20, 20)])
def test_a_batch_or_too_many_channels_are_refused(shape):
    with pytest.raises(InputError, match="for a volume, not"):
        load_scan(torch.zeros(shape), 224)


def test_a_pictures_mask_and_probabilities_lie_on_the_tensor(segmenter, samples):
    image = load(samples / "a.png")
    result, by_path = segmenter(image), segmenter(samples / "a.png")
    assert dice(result.mask, load(samples / "a_mask.png")[0]) > 0.85
    assert np.array_equal(result.mask, by_path.mask.T)
    for each in (result, by_path):
        assert "probabilities" not in vars(each) and each.probabilities.shape == (1, *each.mask.shape)
        assert dice(each.probabilities[0] > 0.5, each.mask) > 0.9999  # they differ where a logit rounds to 0
        assert ((each.probabilities > 0.1) & (each.probabilities < 0.9)).any()


def test_volumes_in_memory_are_supports_and_queries(network, volume):
    scan, mask, truth = volume
    segmenter = Segmenter([(load(scan), load(mask))], network=copy.deepcopy(network))
    result = segmenter(load(scan))
    assert min(dice(result.mask == value, truth == value) for value in (1, 2)) > 0.85
    assert np.array_equal(result.mask, segmenter(scan).mask)
    assert np.array_equal(1 + result.probabilities.argmax(0)[result.mask > 0], result.mask[result.mask > 0])
    ras = nibabel.as_closest_canonical(nibabel.load(scan)).get_fdata()
    assert dice(segmenter(ras).mask, nibabel.as_closest_canonical(nibabel.load(mask)).get_fdata()) > 0.85


def test_a_support_picture_from_monais_reader_is_the_same_as_its_file(network, samples):
    paths = samples / "a.png", samples / "a_mask.png"
    supports = (Segmenter([pair], network=copy.deepcopy(network)).support for pair in (paths, tuple(map(load, paths))))
    assert len({support.fingerprint for support in supports}) == 1


def centre(image):
    """The middle of the bright object, in the patient."""
    bright = np.atleast_3d(np.asarray(image[0] > image.max() / 4))
    return (image.affine.numpy() @ [*ndimage.center_of_mass(bright), 1])[:3]


@pytest.mark.parametrize("is_volume", [False, True])
def test_loading_keeps_places_and_is_undone(samples, volume, is_volume):
    path = volume[1] if is_volume else samples / "a_mask.png"
    source, steps = load(path), Compose([LoadImaged("image", ensure_channel_first=True), Flipd("image", 0)])
    steps = Compose([*steps.transforms, LoadScand("image", 448)])
    loaded = steps({"image": path})
    np.testing.assert_allclose(centre(loaded["image"]), centre(source), atol=0.2)
    back = Invertd("pred", steps, "image")({**loaded, "pred": loaded["image"].clone()})["pred"]
    assert dice(back > back.max() / 4, source) > 0.999 and not back.applied_operations
    torch.testing.assert_close(back.affine, source.affine)


@pytest.mark.parametrize("inferer", [FewShotInferer(), SimpleInferer()], ids=["ours", "monai's"])
def test_monais_evaluator_runs_the_parts_on_images_of_two_sizes(network, samples, inferer):
    truths = [picture(samples / "a_mask.png"), picture(samples / "a_mask.png")[:180, 10:]]
    steps = LoadScand("image")
    dataset = Dataset([{"image": picture(samples / "a.png")}, {"image": picture(samples / "a.png")[:180, 10:]}], steps)
    post = [CleanUpd("pred", [True]), Invertd("pred", steps, "image", nearest_interp=False)]
    evaluator = SupervisedEvaluator(
        torch.device("cpu"), DataLoader(dataset, batch_size=2), network, inferer=inferer, postprocessing=Compose(post)
    )
    evaluator.run()
    assert (
        min(dice(item["pred"][0] > 0, truth) for item, truth in zip(evaluator.state.output, truths, strict=True)) > 0.85
    )


@pytest.mark.parametrize("full_size", [False, True])
def test_the_inferer_keeps_metadata_and_tells_the_post_processing_all_it_needs(network, segmenter, samples, full_size):
    (batch,) = DataLoader(Dataset([{"image": samples / "a.png"}], LoadScand("image", 300)))
    (item,) = decollate_batch({**batch, "pred": FewShotInferer(full_size=full_size)(batch["image"], network)})
    assert item["pred"].meta["filename_or_obj"] == str(samples / "a.png")
    assert item["pred"].shape[1:] == ((300, 300) if full_size else (224, 224))
    truth = LoadImage(reader=ScanReader(), ensure_channel_first=True)(samples / "a_mask.png")
    np.testing.assert_allclose(centre(item["pred"].sigmoid()), centre(truth), atol=3)
    mask = Compose([CleanUpd("pred"), RestoreMaskd("pred")])(item)["pred"][0, ..., 0].T
    assert mask.max() == 255 and dice(mask, segmenter(samples / "a.png").mask) > 0.995


def test_the_clean_up_says_what_plain_logits_lack():
    with pytest.raises(InputError, match="single_object"):
        CleanUpd("pred")({"pred": torch.zeros(1, 8, 8)})
