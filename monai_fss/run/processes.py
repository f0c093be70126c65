"""Sharing a folder among the processes that ``torchrun`` starts.

Machines must share the images and the output folder. Each file has its own record there, so no process waits for a
lock.
"""

import atexit
import os
from datetime import timedelta

import torch.distributed as dist

PATIENCE = timedelta(days=7)  # shares of volumes can take very different times


def is_first_process() -> bool:
    """Say whether this process speaks for the run."""
    return int(os.environ.get("RANK", 0)) == 0 or not _under_torchrun()


def usable_cores() -> int:
    """Return this process's share of the cores that it may run on."""
    return max((os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


class Processes:
    """The processes of this run: ``torchrun``'s, or this one alone.

    They exchange only table rows, so Gloo serves on GPUs as well.
    """

    def __init__(self) -> None:
        if _under_torchrun() and not dist.is_initialized():
            dist.init_process_group("gloo", timeout=PATIENCE)
            atexit.register(dist.destroy_process_group)  # a second run in this process uses the same group
        self._rank, self._count = (dist.get_rank(), dist.get_world_size()) if _under_torchrun() else (0, 1)

    def share(self, total: int) -> range:
        """Return the indices that this process takes."""
        return range(self._rank, total, self._count)

    def gather[T](self, value: T) -> list[T]:
        """Return every process's value."""
        values = [value] * self._count
        if self._count > 1:
            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        """Return once every process has come this far."""
        self.gather(None)


def _under_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()
