"""The calls that ``train.json`` makes around MONAI's trainer.

``prototype_views`` is the number of varied copies of each lesion in the built-in prototype. ``shortcut_views`` and
``shortcut_steps`` are the distilled head's examples for each image, and its steps; ``--shortcut None`` leaves it out.
``teachers`` may be ``[]``, which leaves out the real images that they would label.

Under ``torchrun`` each process draws its own episodes, ``batch_size`` is for each, and the first saves. Machines must
share ``output_dir``.
"""

import hashlib
import json
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, DiskSaver
from monai.utils import ensure_tuple, set_determinism
from torch import Tensor, nn

from monai_fss.errors import InputError
from monai_fss.inference.bundle import build, load_weights, open_bundle
from monai_fss.io.atomic import atomic_write
from monai_fss.networks.migration import decoder_for
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.run.processes import is_first_process
from monai_fss.training.lesions import Lesions

CHECKPOINT = "checkpoint.pt"


def seed_all(seed: int) -> None:
    """Seed as MONAI does, but leave a GPU its quick kernels: the repeatable ones are far slower here."""
    set_determinism(seed)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    torch.backends.cuda.matmul.allow_tf32 = True


def new_file(path: Path, overwrite: bool) -> Path:
    """Return ``path``, after making sure that hours of work will not end in replacing someone's weights."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another output_dir, or pass --overwrite true")
    return path


def decoder_to_train(
    network: FewShotSegNet, folder: Path, device: torch.device | str, start: Path | None = None
) -> nn.Module:
    """Return the network's decoder on ``device``: a new one, or that of the checkpoint to ``start`` from.

    A run that an earlier release began goes on with that release's decoder.
    """
    if start is not None:
        load_weights(network, start, "cpu")
    network.decoder = decoder_for(_saved(folder).get("model", {}), network.decoder)
    return network.decoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_teachers(checkpoints: Iterable[str | Path], **keys: Any) -> list[FewShotSegNet]:
    """Return the bundle's network with each of those checkpoints, and with any other ``keys``."""
    return [build(open_bundle(checkpoint=Path(file), **keys), "network") for file in ensure_tuple(checkpoints)]


def resumable(trainer: Engine, state: Mapping[str, Any], folder: Path) -> Engine:
    """Have ``trainer`` save ``state`` in ``folder`` after each epoch, and go on from there if it has before."""
    state = {**state, "trainer": trainer}
    if saved := _saved(folder):
        plan = saved["trainer"]["max_epochs"], saved["trainer"]["epoch_length"]
        if plan != (trainer.state.max_epochs, trainer.state.epoch_length):
            raise InputError(
                f"{folder / CHECKPOINT} is of a run of {plan[0]} epochs of {plan[1]} steps: "
                "use those, or another output_dir"
            )
        # Release 0.1's decoder had fewer layers. Its weights migrate, and the optimiser's averages start afresh.
        counts = {
            len(each["param_groups"][0]["params"]) for each in (saved["optimizer"], state["optimizer"].state_dict())
        }
        Checkpoint.load_objects({key: state[key] for key in state if key != "optimizer" or len(counts) == 1}, saved)
        if trainer.state.epoch == trainer.state.max_epochs:  # ignite would start a finished run all over again
            trainer.add_event_handler(Events.STARTED, trainer.terminate)
    saver = DiskSaver(folder, require_empty=False)  # in every process, since it waits for the others
    if is_first_process():
        trainer.add_event_handler(
            Events.EPOCH_COMPLETED, lambda: saver({key: each.state_dict() for key, each in state.items()}, CHECKPOINT)
        )
    return trainer


def _saved(folder: Path) -> dict[str, Any]:
    file = folder / CHECKPOINT
    return torch.load(file, map_location="cpu", weights_only=True) if file.is_file() else {}


def provenance(lesions: Lesions, settings: Mapping[str, Any], device: torch.device | str) -> dict[str, Any]:
    """Say what a model was made from: the real images, by count and digest, the config's settings, and the code."""
    digests = sorted(hashlib.sha256(picture.cpu().contiguous().numpy()).digest() for picture in lesions.pictures)
    commit = None
    with suppress(OSError):
        described = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty", "--exclude=*"]
        commit = subprocess.run(described, capture_output=True, text=True).stdout.strip() or None
    return {
        "images": len(digests),
        "images_sha256": hashlib.sha256(b"".join(digests)).hexdigest(),
        "model_labelled": len(lesions.images),
        "config": dict(settings),
        "commit": commit,
        "torch": version("torch"),
        "device": torch.device(device).type,
    }


def save_model(
    network: FewShotSegNet,
    prototype: Any,
    path: Path,
    distilled: Any = None,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write the network with that prototype and any distilled head for it, as the bundle's ``models/model.pt``."""
    network.prototype = prototype
    if distilled is not None:
        network.distilled = distilled
    network.provenance = json.dumps(provenance or {})
    if is_first_process():
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            torch.save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, file)


def as_drawn(batch: tuple[Any, Tensor], *_: Any, **__: Any) -> tuple[Any, Tensor]:
    """An engine's ``prepare_batch`` for batches that are made on the device."""
    inputs, targets = batch
    return inputs, targets


def found_and_true(output: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """A metric's ``output_transform``, from an engine whose network is an `EpisodeLearner`."""
    decoded = output["pred"]
    return (decoded.outline > 0) & (decoded.presence > 0)[..., None, None], output["label"] > 0.5
