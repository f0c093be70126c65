"""Showing, saving and resuming a training run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, ProgressBar

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.run.processes import is_first_process

CHECKPOINT = "checkpoint.pt"


class Progress:
    """A trainer's handler: a progress bar, a checkpoint after each epoch, and a start from that if there is one.

    Args:
        folder: where the checkpoint is kept.
        state: the network, optimiser and whatever else has a ``state_dict``, by name.
    """

    def __init__(self, folder: Path, state: Mapping[str, Any]) -> None:
        self.file, self.state = Path(folder, CHECKPOINT), state

    def attach(self, engine: Engine) -> None:
        """Restore the engine now, and have the first process report and save."""
        state = {name: getattr(part, "module", part) for name, part in self.state.items()} | {"trainer": engine}
        if self.file.is_file():
            self._restore(engine, state)
        if is_first_process():
            ProgressBar(persist=True, miniters=20).attach(
                engine, output_transform=lambda output: output["loss"].detach()
            )
            engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._save(state))

    def _restore(self, engine: Engine, state: Mapping[str, Any]) -> None:
        saved = torch.load(self.file, map_location="cpu", weights_only=True)
        plan = saved["trainer"]["max_epochs"], saved["trainer"]["epoch_length"]
        if plan != (engine.state.max_epochs, engine.state.epoch_length):
            raise InputError(
                f"{self.file} is of a run of {plan[0]} epochs of {plan[1]} steps: use those, or another output_dir"
            )
        if _weight_count(saved["optimizer"]) != _weight_count(state["optimizer"].state_dict()):
            # Release 0.1's decoder had fewer layers. Its weights migrate, and the optimiser's averages start afresh.
            state = {name: part for name, part in state.items() if name != "optimizer"}
        Checkpoint.load_objects(state, saved)
        if engine.state.epoch == engine.state.max_epochs:  # ignite would start a finished run all over again
            engine.add_event_handler(Events.STARTED, engine.terminate)

    def _save(self, state: Mapping[str, Any]) -> None:
        with atomic_write(self.file) as temporary:
            torch.save({name: part.state_dict() for name, part in state.items()}, temporary)


def _weight_count(optimizer_state: Mapping[str, Any]) -> int:
    return sum(len(group["params"]) for group in optimizer_state["param_groups"])
