"""The bundle's four objects as one pipeline, which every interface calls."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.transforms import Transform

from monai_fss.cache import software_digest
from monai_fss.errors import unwrapped_errors
from monai_fss.inference.bundle import build, open_bundle
from monai_fss.inference.confidence import assess
from monai_fss.io.geometry import Geometry
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.weights import weights_digest
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.dictionary import finer_pixels, geometry_of
from monai_fss.transforms.loading import to_pixels
from monai_fss.transforms.restore import clean_up, restore_probabilities

Item = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Result:
    """One image's mask, and how far to trust it.

    Attributes:
        voxels: (X, Y, Z) label values, as the post-processing gave them. `mask` and `slices` are views of these.
        confidence: an estimate of the mask's DSC, in [0, 1].
        message: why a person should review the mask, or "".
        unlike: whether the image is unlike the support.
        logits: (L, s, s) or (L, s, s, D), before post-processing. A very large image's are float16.
        single_object: for each label, whether it is cleaned up as one object.
        geometry: the image's size, spacing and place.
        own_pixels: reads the pixels whose edges the outline followed, if it did.
    """

    voxels: np.ndarray = field(repr=False)
    confidence: float
    message: str
    unlike: bool
    logits: torch.Tensor = field(repr=False)
    single_object: Sequence[bool] = field(repr=False)
    geometry: Geometry = field(repr=False)
    own_pixels: Callable[[], np.ndarray | None] | None = field(default=None, repr=False)

    @property
    def mask(self) -> np.ndarray:
        """Label values, 0 for background: (H, W) for a picture, and with the file's or tensor's own axes otherwise."""
        return self.geometry.as_given(self.voxels)

    @property
    def slices(self) -> np.ndarray:
        """(D, H, W) label values, upright and in the order that they are displayed; D is 1 for a picture."""
        return self.geometry.from_source(self.voxels)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(labels, *mask.shape) float32: each label against the rest, after the clean-up. Computed when first read."""
        geometry = self.geometry
        pixels = self.own_pixels() if self.own_pixels else None
        upright = restore_probabilities(clean_up(self.logits, self.single_object), geometry.shape, pixels)
        labels = [geometry.as_given(geometry.to_source(label)) for label in upright]
        return np.stack(labels) if len(labels) > 1 else labels[0][None]

    @property
    def status(self) -> Literal["ok", "review"]:
        """Whether a person should look at the mask."""
        return "review" if self.message else "ok"


@dataclass(eq=False)
class Pipeline:
    """Takes an image through ``load``, ``predict`` and ``finish``; calling it does all three.

    ``load`` and ``finish`` may run in other threads while ``predict`` runs.
    """

    preprocessing: Callable[[Item], Item]
    network: FewShotSegNet
    inferer: Inferer
    postprocessing: Callable[[Item], Item]
    support: SupportSet

    @classmethod
    def from_bundle(cls, **keys: Any) -> Self:
        """Build the pipeline of ``inference.json``, with some of its keys replaced."""
        return build(open_bundle(**keys), "pipeline")

    @property
    def device(self) -> torch.device:
        """Where the network runs."""
        return next(self.network.parameters()).device

    def __call__(self, image: Any) -> Result:
        return self.finish(self.predict([self.load(image)])[0])

    def load(self, image: Any) -> Item:
        """Turn what `LoadScand` takes into an ``image``, (C, S, S[, D]), and its ``geometry``."""
        with unwrapped_errors():
            return with_geometry(self.preprocessing({"image": image}))

    @torch.no_grad()
    def predict(self, items: Sequence[Item]) -> list[Item]:
        """Add logits, as ``pred``, and what the inferer notes of them. Whole pictures share a batch."""
        predicted = [dict(item) for item in items]
        pictures = [item for item in predicted if item["image"].ndim == 3 and not self.network.prototype.tile]
        others = [[item] for item in predicted if item["image"].ndim == 4 or self.network.prototype.tile]
        for batch in filter(None, [pictures, *others]):
            # Grey broadcasts beside colour. In torch this would leave OpenMP threads spinning on the network's cores.
            images = torch.from_numpy(np.stack(np.broadcast_arrays(*(np.asarray(item["image"]) for item in batch))))
            inputs = MetaTensor(images.to(self.device), torch.eye(4).repeat(len(batch), 1, 1))
            inputs.applied_operations = [getattr(item["image"], "applied_operations", []) for item in batch]
            logits = self.inferer(inputs, self.network)
            noted = {
                name: logits.meta[name].tolist() for name in ("likeness", "quality", "single_object", "follows_edges")
            }
            for index, (item, pred) in enumerate(zip(batch, _on_cpu(logits), strict=True)):
                item.update({name: each[index] for name, each in noted.items()}, pred=pred)
        return predicted

    def finish(self, item: Item) -> Result:
        """Turn a predicted item into a mask on its source."""
        logits, flags, geometry = item["pred"], item["single_object"], item["geometry"]
        with unwrapped_errors():
            noted = {name: item[name] for name in ("single_object", "follows_edges")}
            restored = self.postprocessing({**item, "pred": MetaTensor(logits, meta=noted)})
        voxels, values = np.asarray(restored["pred"])[0], list(self.support.labels)
        assessment = assess(logits, item["likeness"], to_pixels(item["image"]), geometry.from_source(voxels), values)
        return Result(
            voxels=voxels,
            confidence=assessment.confidence,
            message=assessment.reason or "",
            unlike=assessment.unlike,
            logits=logits,
            single_object=flags,
            geometry=geometry,
            own_pixels=partial(finer_pixels, item["image"], logits) if item["follows_edges"][0] else None,
        )

    def fingerprint(self) -> str:
        """Return a digest of all that a mask depends on besides its image."""
        weights = self.network.state_dict()  # the prototype's sums are large, and count only through its read-outs
        settings = [
            weights_digest({name: each for name, each in weights.items() if not name.startswith("prototype.sum_")}),
            software_digest(),
            self.network.encoder.fingerprint,
            self.network.encoder.fast,
            self.support.fingerprint,
            list(self.support.labels.items()),
            _settings([self.preprocessing, self.inferer, self.postprocessing]),
        ]
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()


def _on_cpu(logits: MetaTensor) -> torch.Tensor:
    """Half precision stays, as the logits of a large image in tiles need it to."""
    plain = logits.as_tensor().cpu()
    return plain if plain.dtype == torch.float16 else plain.float()


def with_geometry(item: Item) -> Item:
    """Add its source's ``geometry`` to what the preprocessing gave."""
    return {**item, "geometry": geometry_of(item["image"])}


def _settings(value: Any) -> Any:
    """The classes and plain attributes of transforms and inferers, so that an edited config is noticed."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_settings(part) for part in value]
    attributes = vars(value) if isinstance(value, Transform | Inferer) else {}
    return [type(value).__name__, _settings(list(attributes.items()))]
