"""The paper's episodic protocols on MONAI's engines, for its model and for the default one.

Training uses annotated supports and no augmentation, and one set of weights is tested with and without annotation.
Images and masks are resized to ``image_size``, and scored there.

In the overlays of ``configs/``, ``shots`` and ``support_annotation`` set the supports, and ``rounds`` how often each
image is the query. ``train_classes`` defaults to all but ``test_classes``, and ``cache_rate`` is the share of images
that stay in memory, at 0.6 MB each. With no model's overlay, a test protocol runs the default model.
"""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from monai.data import DataLoader, DistributedSampler
from monai.engines import PrepareBatch, SupervisedEvaluator
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_fss.data.episodes import Episodes
from monai_fss.handlers.metrics import MeanDSC, MeanHammoud, MeanXOR
from monai_fss.handlers.miou import MeanClassIoU
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.images.reading import scan_from_array
from monai_fss.metrics.miou import class_miou_interval
from monai_fss.networks.prototype import Prototype
from monai_fss.scoring.bootstrap import estimate_means
from monai_fss.support.support import make_support
from monai_fss.support.support_set import SupportSet


def training_loader(episodes: Episodes, batch_size: int, seed: int = 0, num_workers: int = 0) -> DataLoader:
    """Shuffle the episodes. Under ``torchrun``, each process gets its own share of them."""
    processes, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
    sampler = DistributedSampler(episodes, num_replicas=processes, rank=rank, seed=seed)
    return DataLoader(episodes, num_workers, batch_size=batch_size, sampler=sampler)


class PrepareEpisode(PrepareBatch):
    """Hands the network a batch of `Episodes`: the query, the supports, and their masks if it has them."""

    def __call__(self, batchdata: dict[str, Tensor], device: Any = None, non_blocking: bool = False, **_: Any) -> Any:
        keys = [key for key in ("image", "label", "support", "support_mask") if key in batchdata]
        image, label, *support = (batchdata[key].to(device, non_blocking=non_blocking) for key in keys)
        return image, label.float(), tuple(support), {}


class PipelineInferer(Inferer):
    """Runs episodes through the default model's pipeline, just as ``Segmenter`` would with those supports.

    Args:
        pipeline: the bundle's. Its network's prototype is replaced for each episode.
        built_in: whether supports that look like skin add to the built-in dermoscopy prototype.
    """

    def __init__(self, pipeline: Pipeline, built_in: bool = False) -> None:
        super().__init__()
        self.pipeline, network = pipeline, pipeline.network
        if not built_in:
            network.prototype = Prototype(network.encoder.channels).to(pipeline.device)
        self.supports = SupportSet(network)

    def __call__(self, inputs: Tensor, network: Any, *supports: Tensor) -> Tensor:  # type: ignore[override]
        """Take what `PaperSegNet` takes, and return (B, 1, H, W) masks."""
        masks = []
        for query, *support in zip(*(part.movedim(-3, -1).cpu().numpy() for part in (inputs, *supports)), strict=True):
            self._follow(*support)
            masks.append(self.pipeline(query).slices > 0)
        return torch.from_numpy(np.stack(masks)).to(inputs.device)

    def _follow(self, images: np.ndarray, masks: np.ndarray | None = None) -> None:
        """Neighbouring episodes share most of their supports, so only the others are added and removed."""
        labels: Sequence[np.ndarray | None] = [None] * len(images) if masks is None else list(masks[..., 0])
        samples = [make_support(scan_from_array(image), label) for image, label in zip(images, labels, strict=True)]
        wanted = {sample.digest: sample for sample in samples}
        for key in set(self.supports.keys) - wanted.keys():
            self.supports.remove(key)
        for key in wanted:
            if key not in self.supports:
                self.supports.add_loader(key, partial(wanted.__getitem__, key))
        self.supports.apply()


class EpisodeEvaluator(SupervisedEvaluator):
    """Tests a model on episodes, by the mIoU and by the mean DSC, Hammoud distance and XOR.

    Args:
        inferer: takes a query and its supports, and returns values above 0 on the object.
    """

    def __init__(
        self, episodes: Episodes, network: nn.Module, inferer: Inferer, device: torch.device | str, batch_size: int = 8
    ) -> None:
        super().__init__(
            device=torch.device(device),
            val_data_loader=DataLoader(episodes, batch_size=batch_size),
            network=network,
            inferer=inferer,
            prepare_batch=PrepareEpisode(),
            key_val_metric={"miou": MeanClassIoU(_masks)},
            additional_metrics={
                name: handler(output_transform=_masks)
                for name, handler in (("dsc", MeanDSC), ("hammoud", MeanHammoud), ("xor", MeanXOR))
            },
            decollate=False,
        )

    def scores(self) -> dict[str, Any]:
        """After `run`: each score's ``mean``, with the ``low`` and ``high`` of its 95% interval over episodes."""
        details = {name: values.cpu() for name, values in self.state.metric_details.items()}
        counts = details.pop("miou")
        low, high = class_miou_interval(counts)
        means = estimate_means(torch.cat(list(details.values()), 1).double().numpy())
        return {
            "episodes": len(counts),
            "classes": len(counts[:, 0].unique()),
            "miou": {"mean": self.state.metrics["miou"], "low": low, "high": high},
            **dict(zip(details, means, strict=True)),
        }

    def show(self) -> None:
        """Print `scores` as JSON."""
        print(json.dumps(self.scores(), indent=2))


def _masks(output: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    return output["pred"] > 0, output["label"]
