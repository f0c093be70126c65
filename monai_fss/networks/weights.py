"""Helpers for dictionaries of tensors, such as a ``state_dict``."""

import hashlib
from collections.abc import Mapping

import numpy as np
from torch import Tensor


def nest(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Put ``name.`` before every key."""
    return {f"{name}.{key}": tensor for key, tensor in tensors.items()}


def unnest(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undo `nest`, leaving out the other keys."""
    return {key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items() if key.startswith(f"{name}.")}


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    """A digest of the tensors' values, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name].cpu().numpy()).data)
    return digest.hexdigest()
