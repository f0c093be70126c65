"""``monai-fss segment`` on some of a folder's images. It reads its job as a line of JSON, and reports in such lines."""

import json
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ignite.engine import Engine, Events

from monai_fss.errors import InputError, one_line
from monai_fss.inference.segmenter import Segmenter
from monai_fss.io.folders.sources import find_images


class Progress:
    """A handler that reports how far the evaluator has come."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: _tell(stage="segmenting", done=0))
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._after_batch)

    def _after_batch(self, engine: Any) -> None:
        _tell(stage="segmenting", done=engine.state.output[-1]["index"] + 1)


def run(job: Mapping[str, Any]) -> None:
    listing, names = find_images(job["studies"], [job["store"]]), set(job["images"])
    listing = replace(listing, sources=[source for source in listing.sources if source.name in names])
    options = {**job["options"], "labels": dict(job["options"]["labels"])}
    summary = Segmenter(**options, listing=listing, handlers=[Progress()]).segment_folder(job["studies"])
    confidences = {row["image"]: row["confidence"] for row in summary.rows if row.get("confidence") is not None}
    _tell(stage="done", counts=summary.counts, warnings=summary.warnings, confidences=confidences)


def _tell(**news: Any) -> None:
    print(json.dumps(news), flush=True)


def _end_with_server() -> None:
    """The input ends when the server does, even by a kill."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_server, daemon=True).start()
    try:
        run(job)
    except (InputError, OSError) as error:
        _tell(stage="failed", message=one_line(error))
