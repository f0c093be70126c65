"""The network as a part of anyone's MONAI pipeline."""

import copy

import pytest
import timm
import torch
from monai.data import MetaTensor
from monai.inferers import SliceInferer, sliding_window_inference
from monai.losses import DiceCELoss
from safetensors.torch import save_file
from scipy import ndimage

from monai_fss import InputError, Segmenter
from monai_fss.networks import PyramidEncoder
from monai_fss.training.synthetic.skin import lesion_image
from tests.decoders import last_layer
from tests.masks import dice, picture


def lesion(size, seed=0):
    pixels, mask = lesion_image(seed, size)
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, torch.from_numpy(mask)[None, None]


@pytest.mark.parametrize("size", [(224, 224), (256, 256), (191, 301), (57, 49)])
@torch.no_grad()
def test_it_answers_at_the_size_of_its_input(network, size):
    image, truth = lesion(size)
    logits = network(image)
    assert logits.shape == truth.shape and dice(logits > 0, truth) > 0.85
    assert network((255 * image[:, :1]).byte()).shape == truth.shape


@pytest.mark.parametrize(
    "spoil",
    [lambda x: 255 * x, lambda x: (x - x.mean()) / x.std(), lambda x: (255 * x).short(), lambda x: x * torch.nan],
    ids=["0 to 255", "standardised", "int16", "NaN"],
)
def test_a_wrong_range_is_refused(network, spoil):
    with pytest.raises(InputError, match=r"float in \[0, 1\]"):
        network(spoil(lesion(64)[0]))


@torch.no_grad()
def test_monais_inferers_take_it(network):
    images, truths = zip(lesion((120, 160), 0), lesion((120, 160), 1), strict=True)
    tiled = sliding_window_inference(torch.cat(images, 3), (120, 160), 2, network, overlap=0)
    assert dice(tiled > 0, torch.cat(truths, 3)) > 0.85
    sliced = SliceInferer(roi_size=(120, 160), spatial_dim=2)(torch.stack(images, 4), network)
    assert dice(sliced > 0, torch.stack(truths, 4)) > 0.85


def test_monais_loss_trains_the_decoder_on_a_meta_tensor(network):
    network, (image, truth) = copy.deepcopy(network), lesion((100, 150))
    logits = network(MetaTensor(image, affine=2 * torch.eye(4), meta={"name": "a"}))
    assert logits.meta["name"] == "a" and logits.affine[0, 0] == 2
    DiceCELoss(sigmoid=True)(logits, truth.float()).backward()
    assert last_layer(network.decoder).weight.grad.any()


@torch.no_grad()
def test_it_needs_no_scipy_even_after_unannotated_supports(network, monkeypatch):
    network = copy.deepcopy(network)
    network.prototype.distilled, network.prototype.unannotated = False, True
    network.prototype.centre.neg_()  # so that the query is unlike the supports
    monkeypatch.delattr(ndimage, "label")
    assert (network(lesion(64)[0]) > 0).any()


@pytest.mark.parametrize("backbone", ["resnet18", "vit_small_patch16_224"])
def test_another_backbone_follows_a_support_and_has_no_built_in_prototype(backbone, samples, tmp_path):
    """Even random features tell a dark lesion from skin. The transformer's have the default backbone's shape."""
    torch.manual_seed(0)
    save_file(timm.create_model(backbone).state_dict(), tmp_path / "weights.safetensors")
    keys = {"network_def#encoder": PyramidEncoder(backbone, tmp_path / "weights.safetensors")}
    mask = Segmenter(samples / "support", **keys)(samples / "a.png").mask
    assert dice(mask, picture(samples / "a_mask.png")) > 0.8
    with pytest.raises(InputError, match=f"{backbone}.*support"):
        Segmenter(**keys)
