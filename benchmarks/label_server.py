"""A real ``monai-fss label`` process on loopback, for the benchmarks and the tests."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from monailabel.client import MONAILabelClient

from benchmarks.common import COMMAND


@dataclass(frozen=True)
class Server:
    """A running server, MONAI Label's own client for it, and the file that takes its output."""

    url: str
    client: MONAILabelClient
    process: subprocess.Popen
    log: Path


@contextmanager
def running(arguments: Sequence[object], env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Run ``python ARGUMENTS`` until the block ends, once it has printed its address."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **(env or {})})
        try:
            while not (address := re.search(r"(?:is at|running on) (http://\S+) ", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            yield Server(address[1], MONAILabelClient(address[1], folder), process, log)
        finally:
            process.terminate()
            process.wait()


def label_command(studies: Path, *options: object) -> list[object]:
    """The arguments for `running` that serve ``studies`` on a free port."""
    return [*COMMAND, "label", studies, "--port", 0, *options]
