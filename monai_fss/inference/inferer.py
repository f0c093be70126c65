"""The inferer: runs the network on pictures or on the slices of a volume, at the scale that the supports chose."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from monai.data import MetaTensor, to_affine_nd
from monai.inferers import Inferer
from monai.transforms.utils import scale_affine
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from monai_fss.errors import one_of
from monai_fss.inference import sam_outlines
from monai_fss.inference.looks import CLOSE, PICTURE_LOOKS, PRESETS, SKIN_LOOKS, SLICE_LOOKS, look_again
from monai_fss.inference.unannotated import predict
from monai_fss.inference.volumes.organs import settle, to_greys
from monai_fss.inference.volumes.slices import Responses, predict_slices
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.encoder import checked_images
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.tiles import Tiler
from monai_fss.networks.views import INPUT_SIZE, to_size
from monai_fss.transforms.dictionary import original_of
from monai_fss.transforms.loading import Original

MASKS_AT_ONCE = 128  # the decoder's memory grows with images times labels
IMAGES_PER_THREAD = 8  # threads wait for each other at the end of a batch
MOST_LOGITS = 175_000_000  # of a volume at the view's size; past that they are kept at half of it, in half precision
DOUBT = 0.9  # with one support in five empty, an outline needs an expected DSC of 0.38
SETTLED = 0.5  # logits of expected DSC that a volume gains over its slices alone
FAINTNESS, MOST_GAIN = 0.75, 2.0  # the power of its close view's zoom by which an organ's response is amplified
QUALITY_POWER = 4  # of its expected DSC, by which each of the accurate preset's views of a picture counts
TINY = 0.25  # a close view of less than this share of the side gets its logits at four times the view's size


def default_batch_size(network: FewShotSegNet) -> int:
    """How many pictures suit one call of the inferer."""
    return 1 if network.prototype.tile else _views_at_once(network)


def _views_at_once(network: FewShotSegNet) -> int:
    readout, threads = network.prototype.readout, torch.get_num_threads()
    fitting = max(MASKS_AT_ONCE // len(readout), 1)
    return fitting if readout.is_cuda else min(IMAGES_PER_THREAD * threads, max(fitting, threads))


class FewShotInferer(Inferer):
    """Segment pictures, or volumes slice by slice with the slices then made to agree.

    Tiles and close views are cut from the source's own pixels where `LoadScand` made the input, and else from that.

    Args:
        preset: ``"default"`` or ``"accurate"``.
        full_size: answer at the size of the input. Otherwise at the size that it was viewed at, which is quicker.
    """

    def __init__(self, preset: str = "default", full_size: bool = True) -> None:
        super().__init__()
        self.preset, self.full_size = one_of("preset", preset, PRESETS), full_size

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: FewShotSegNet, *args: Any, **kwargs: Any) -> MetaTensor:  # type: ignore[override]
        """Map (B, C, H, W) to (B, L, H, W) logits, or (B, C, H, W, D) to (B, L, H, W, D).

        The result keeps the metadata of ``inputs``. It adds ``likeness``, (B,), which says how like the supports each
        input is, and, each (B, L), the decoder's expected DSC as ``quality``, the prototype's ``label_values``, and
        ``single_object``, which says whether `CleanUpd` should keep one component in each slice.
        """
        images = inputs.as_subclass(Tensor)
        traces = getattr(inputs, "applied_operations", [])
        traces = traces if len(traces) == len(images) and isinstance(traces[0], list) else [traces] * len(images)
        originals = [original_of(image, trace) for image, trace in zip(images, traces, strict=True)]
        if images.ndim == 5:
            prediction = _stacked([self._volume(*each, network) for each in zip(images, originals, strict=True)])
        elif network.prototype.tile:
            pairs = zip(images, originals, strict=True)
            prediction = _stacked([_in_tiles(own.read()[0] if own else image, network) for image, own in pairs])
        else:
            prediction = self._pictures(images, originals, network)
        logits, _, quality, likeness = prediction
        if self.full_size:
            logits = F.interpolate(
                logits.float(), images.shape[2:], mode="bilinear" if images.ndim == 4 else "trilinear"
            )
        answer = MetaTensor(logits, torch.eye(4).repeat(len(logits), 1, 1))
        answer.is_batch = True
        if isinstance(inputs, MetaTensor):
            answer.copy_meta_from(inputs)
        scale = to_affine_nd(answer.affine.shape[-1] - 1, scale_affine(images.shape[2:4], logits.shape[2:4]))
        is_settled = images.ndim == 5 and _is_settled(network.prototype, images.shape[4])
        answer.meta.update(
            affine=torch.from_numpy(answer.affine.cpu().numpy() @ scale),
            likeness=likeness,
            quality=quality.sigmoid(),
            single_object=(network.prototype.single_object.cpu() & (not is_settled)).expand(len(logits), -1),
            # A pigmented lesion has no edge to follow, and a large photograph of one need not be decoded in full.
            follows_edges=torch.full((len(logits), 1), not _is_built_in(network.prototype)),
            label_values=torch.tensor(network.prototype.values).expand(len(logits), -1),
        )
        return answer

    def uses_sam(self, prototype: Prototype) -> bool:
        """SAM was trained on people's masks, so it has no part in a result that must be free of annotation."""
        is_by_masks = not (_is_built_in(prototype) or prototype.unannotated or prototype.tile)
        return self.preset == "accurate" and is_by_masks and sam_outlines.is_ready()

    def _pictures(self, images: Tensor, originals: Sequence[Original | None], network: FewShotSegNet) -> Prediction:
        prediction, prototype, view = predict(network, images), network.prototype, partial(predict, network)
        if prototype.scale.looks_closer or self.preset == "accurate":
            side = INPUT_SIZE * (4 if prototype.close < TINY else 2)
            pixels = [own.read(2 * side)[0] if own else image for image, own in zip(images, originals, strict=True)]
            prediction = look_again(view, pixels, prediction, (CLOSE,) * prototype.scale.looks_closer, side)
            if self.preset == "accurate":  # the built-in prototype has seen lesions only whole
                looks = SKIN_LOOKS if _is_built_in(prototype) else PICTURE_LOOKS
                prediction = look_again(view, pixels, prediction, looks, side, QUALITY_POWER)
            if self.uses_sam(prototype):
                outlines = map(sam_outlines.with_sam, pixels, prediction.outline, strict=True)
                prediction = prediction._replace(outline=torch.stack(list(outlines)))
        if not isinstance(network.decoder, EarlierDecoder):
            prediction = _doubted(prediction, network.prototype.absent_share)
        return prediction._replace(outline=prediction.logits)

    def _volume(self, volume: Tensor, original: Original | None, network: FewShotSegNet) -> Prediction:
        slices, prototype = volume.permute(3, 0, 1, 2), network.prototype  # (D, C, H, W)
        looks = (CLOSE,) * prototype.scale.looks_closer + SLICE_LOOKS * (self.preset == "accurate")
        pixels = (
            original.read(None if prototype.tile else 2 * INPUT_SIZE)
            if original and (looks or prototype.tile)
            else slices
        )
        is_small = max(original.shape[1:] if original else slices.shape[2:]) <= INPUT_SIZE // 2
        is_many = len(slices) * len(prototype.values) * INPUT_SIZE**2 > MOST_LOGITS
        side, step = INPUT_SIZE // (1 + (is_small or is_many)), default_batch_size(network)
        is_settled = _is_settled(prototype, len(slices))
        if is_settled and prototype.scale.looks_closer and prototype.volume_shape.numel():
            # Among all the tokens of a volume a small organ has few, so another person's responds too faintly to see.
            network = network.with_prototype(prototype.amplified(min(prototype.close**-FAINTNESS, MOST_GAIN)))
        first_views, starts = predict_slices(network, slices, step), range(0, len(slices), step)
        kept: list[Tensor] = []
        for start in tqdm(starts, "Slices", unit="slice", unit_scale=step, disable=None, delay=3, leave=False):
            part = slice(start, start + step)
            if prototype.tile:
                answers = [*_in_tiles(pixels[start], network)]
            else:
                some, responses = next(first_views)
                some = look_again(partial(predict, network), list(pixels[part]), some, looks, INPUT_SIZE)
                outline = to_size(some.outline if is_settled else some.logits, side)
                answers = [outline.half() if is_many else outline, *some[1:], *(responses or ())]
            # On the CPU and made at once: small tensors that were kept would pin the freed heap between them.
            kept = kept or [torch.empty(len(slices), *each.shape[1:], dtype=each.dtype) for each in answers]
            for total, each in zip(kept, answers, strict=True):
                total[part] = each
        logits = (whole := Prediction(*kept[:4])).outline
        if is_settled:
            greys, millimetres = to_greys(slices, [side, side]), original.millimetres if original else None
            settle(whole, Responses(*kept[4:]), greys, millimetres, prototype)
            whole.quality.add_(SETTLED)
        return _of_parts(
            logits.permute(1, 2, 3, 0).to(volume.device),
            whole,
            torch.stack([(each > 0).sum((1, 2)) for each in logits]),
        )


def _is_built_in(prototype: Prototype) -> bool:
    """Whether it is the dermoscopy prototype, alone or with supports added."""
    return prototype.distilled or bool(prototype.built_in_share)


def _is_settled(prototype: Prototype, depth: int) -> bool:
    """Whether a volume's objects are settled in three dimensions, which then need no clean-up in each slice."""
    return depth > 1 and not (prototype.tile or prototype.distilled or prototype.unannotated)


def _doubted(prediction: Prediction, absent_share: Tensor) -> Prediction:
    """The more of the supports lack a label, the better its outline must be expected to be, or it counts as absent."""
    least_quality = (absent_share.logit() + DOUBT).clamp(max=0)
    return prediction._replace(presence=torch.minimum(prediction.presence, prediction.quality - least_quality))


def _in_tiles(image: Tensor, network: FewShotSegNet) -> Prediction:
    """Predict for one (C, H, W) image."""
    tiles: list[tuple] = []  # not tensors: thousands of small ones would pin gigabytes of freed heap between them

    def view(batch: Tensor) -> Tensor:
        prediction = predict(network, batch.to(network.prototype.readout.device))
        logits = prediction.logits
        tiles.extend(
            zip(*(each.tolist() for each in prediction._replace(outline=(logits > 0).sum((2, 3)))), strict=True)
        )
        return logits

    tiler = Tiler(view, network.prototype.tile, INPUT_SIZE, _views_at_once(network))
    logits = tiler.at_working_scale(checked_images(image[None])[0])
    parts = Prediction(*map(torch.tensor, zip(*tiles, strict=True)))
    return _of_parts(logits, parts, parts.outline)


def _of_parts(logits: Tensor, parts: Prediction, areas: Tensor) -> Prediction:
    """Sum up N tiles or slices, in which (N, L) ``areas`` were found, as a batch of one with those ``logits``."""
    quality = ((parts.quality.sigmoid() * areas).sum(0) / areas.sum(0).clamp(min=1)).logit(1e-4)
    # Much of an image may lie beyond what the supports cover, so its most alike parts speak for it.
    return Prediction(logits[None], parts.presence.amax(0)[None], quality[None], parts.likeness.quantile(0.9)[None])


def _stacked(predictions: Sequence[Prediction]) -> Prediction:
    """Join batches of one, at the size of the largest. A lone one is not copied."""
    if len(predictions) == 1:
        return predictions[0]
    size = max((each.outline.shape[2:] for each in predictions), key=torch.Size.numel)
    mode = "bilinear" if len(size) == 2 else "trilinear"
    resized = [each._replace(outline=F.interpolate(each.outline, size, mode=mode)) for each in predictions]
    return Prediction(*(torch.cat(each) for each in zip(*resized, strict=True)))
