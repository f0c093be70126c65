"""Few-shot episodes over a labelled data set: one query and k supports of its class."""

import random
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from monai.data import Dataset
from monai.transforms import Transform
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask


class LoadSampled(Transform):
    """Read an item's ``image`` as (3, size, size) uint8, and its ``label`` as a (1, size, size) mask of 0 and 1."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = torch.tensor(read_image(data["image"], self.size).pixels[0]).permute(2, 0, 1)
        mask = torch.from_numpy(read_mask(data["label"]) > 0)[None].float()
        label = F.interpolate(mask, (self.size, self.size), mode="bilinear", antialias=True)[0] > 0.5
        return {**data, "image": image.expand(3, -1, -1).contiguous(), "label": label.byte()}


class Episodes(torch.utils.data.Dataset):
    """Seeded episodes. In each round a class's images are shuffled into a ring, and each is the query once, with the
    next ``shots`` images as its supports.

    An episode has the query's ``image``, ``label`` and ``class_id``, the ``support`` images (k, 3, H, W) and, only
    with ``annotated``, their ``support_mask`` (k, 1, H, W).

    Args:
        dataset: gives ``image`` and ``label`` tensors. Items with no ``class_id``, as in PH², make up one class.
        shots: supports in an episode.
        annotated: whether the supports come with their masks.
        rounds: how often each image is the query.
        seed: fixes the episodes. Queries come in the same order for any ``shots``, so settings compare in pairs.
    """

    def __init__(self, dataset: Dataset, shots: int = 1, annotated: bool = True, rounds: int = 1, seed: int = 0):
        if shots < 1 or rounds < 1:
            raise InputError(f"shots and rounds must be at least 1, not {shots} and {rounds}")
        self.dataset = dataset
        self.annotated = annotated
        classes = defaultdict(list)
        for index, item in enumerate(dataset.data):
            classes[item.get("class_id", 0)].append(index)
        smallest = min(classes.values(), key=len)
        if len(smallest) <= shots:
            example = dataset.data[smallest[0]]["image"]
            raise InputError(f"{example}: its class has {len(smallest)} images, too few for a query and {shots} shots")
        generator = random.Random(seed)
        rings = [generator.sample(members, len(members)) for _ in range(rounds) for members in classes.values()]
        self.indices = [(ring + ring)[start : start + shots + 1] for ring in rings for start in range(len(ring))]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> dict[str, Any]:
        query, *supports = (self.dataset[i] for i in self.indices[index])
        episode = {
            "image": query["image"],
            "label": query["label"],
            "class_id": query.get("class_id", 0),
            "support": torch.stack([support["image"] for support in supports]),
        }
        if self.annotated:
            episode["support_mask"] = torch.stack([support["label"] for support in supports])
        return episode
