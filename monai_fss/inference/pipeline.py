"""The bundle's four objects as one pipeline, which every interface calls."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.transforms import Transform

from monai_fss.cache import software_digest
from monai_fss.errors import unwrapped_errors
from monai_fss.inference.bundle import build, open_bundle
from monai_fss.inference.completed import completed_result
from monai_fss.inference.confidence import assess
from monai_fss.inference.drawings import Drawings, GivenDrawing
from monai_fss.inference.inferer import FewShotInferer
from monai_fss.inference.left_out import calibration_of, check_supports
from monai_fss.inference.result import Result
from monai_fss.io.channels import check_channels
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.weights import weights_digest
from monai_fss.support.labels import Labels
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.dictionary import finer_pixels, geometry_of

Item = dict[str, Any]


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
    drawn: Path | None = None
    labels: Labels = None

    def __post_init__(self) -> None:
        self.support.checker = check_supports

    @classmethod
    def from_bundle(cls, **keys: Any) -> Self:
        """Build the pipeline of ``inference.json``, with some of its keys replaced."""
        return build(open_bundle(**keys), "pipeline")

    @property
    def drawings(self) -> Drawings:
        """Finds, reads and completes what is ``drawn``, for ``labels``."""
        return Drawings(self.support, self.drawn, self.labels)

    @property
    def device(self) -> torch.device:
        """Where the network runs."""
        return next(self.network.parameters()).device

    def __call__(self, image: Any, drawn: Any = None) -> Result:
        return self.finish(self.predict([self.load(image, self.drawings.of(image, drawn))])[0])

    def load(self, image: Any, drawing: GivenDrawing | None = None) -> Item:
        """Turn what `LoadScand` takes into an ``image``, (C, S, S[, D]), with what `described` adds."""
        with unwrapped_errors():
            return self.described(self.preprocessing({"image": image}), drawing)

    def described(self, item: Item, drawing: GivenDrawing | None = None) -> Item:
        """Add its source's ``geometry`` to what the preprocessing gave, and what is ``drawn`` on it, or None."""
        geometry = geometry_of(item["image"])
        check_channels(geometry.channels, self.support.channels, "the support")
        return {**item, "geometry": geometry, "drawn": self.drawings.read(item["image"], drawing)}

    @torch.no_grad()
    def predict(self, items: Sequence[Item]) -> list[Item]:
        """Add logits, as ``pred``, and what the inferer notes of them. Whole pictures share a batch.

        A drawing is ``completed``. Its item gets no ``pred`` unless the support has labels that were not drawn.
        """
        predicted, asked = [dict(item) for item in items], []
        for item in predicted:
            if drawn := item.pop("drawn", None):
                item["completed"] = self.drawings.complete(drawn)
            if not drawn or item["completed"].undrawn:
                asked.append(item)
        calibration = calibration_of(self.support, self.support.check if asked else None)
        pictures = [item for item in asked if item["image"].ndim == 3 and not self.network.prototype.tile]
        others = [[item] for item in asked if item["image"].ndim == 4 or self.network.prototype.tile]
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
                item.update({name: each[index] for name, each in noted.items()}, pred=pred, calibration=calibration)
        return predicted

    def finish(self, item: Item) -> Result:
        """Turn a predicted item into a mask on its source."""
        if "completed" not in item:
            return self._from_logits(item)
        by_support = self._from_logits(item) if "pred" in item else None
        return completed_result(item["completed"], item["geometry"], by_support)

    def _from_logits(self, item: Item) -> Result:
        logits, flags, geometry = item["pred"], item["single_object"], item["geometry"]
        with unwrapped_errors():
            noted = {name: item[name] for name in ("single_object", "follows_edges")}
            restored = self.postprocessing({**item, "pred": MetaTensor(logits, meta=noted)})
        assessment = assess(logits, item["quality"], item["likeness"], item["calibration"])
        return Result(
            voxels=np.asarray(restored["pred"])[0],
            confidence=assessment.confidence,
            message=assessment.reason or "",
            unlike=assessment.unlike,
            logits=logits,
            single_object=flags,
            geometry=geometry,
            labels=self.support.labels,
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
            isinstance(self.inferer, FewShotInferer) and self.inferer.uses_sam(self.network.prototype),
            _settings([self.preprocessing, self.inferer, self.postprocessing]),
        ]
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()


def _on_cpu(logits: MetaTensor) -> torch.Tensor:
    """Half precision stays, as the logits of a large image in tiles need it to."""
    plain = logits.as_tensor().cpu()
    return plain if plain.dtype == torch.float16 else plain.float()


def _settings(value: Any) -> Any:
    """The classes and plain attributes of transforms and inferers, so that an edited config is noticed."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_settings(part) for part in value]
    attributes = vars(value) if isinstance(value, Transform | Inferer) else {}
    settings = [pair for pair in attributes.items() if pair[0] != "_tracing"]  # MONAI adds that at the first call.
    return [type(value).__name__, _settings(settings)]
