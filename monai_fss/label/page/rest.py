"""Segmenting the images that have no label, in a second process, so that annotation can go on beside it."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError, one_line
from monai_fss.label.learner import Learner
from monai_fss.label.next_sample import LeastConfidentOrder
from monai_fss.label.page.expectation import Expectation
from monai_fss.label.turns import Turns
from monai_fss.support.check import SupportCheck
from monai_fss.support.prototype_file import SavedPrototype

OUTPUT = "segment.output"  # with its dot it is no tag, so the store takes nothing in it for a label


class RestRun:
    """Starts and stops ``rest_process``, and follows its progress.

    Args:
        order: is told the run's confidences.
        conf: the server's options, and its ``scratch`` folder.

    Attributes:
        state: its ``stage``, which is idle, checking, starting, segmenting, done, stopped or failed, and what the
            process has said.
    """

    def __init__(
        self,
        learner: Learner,
        turns: Turns,
        expectation: Expectation,
        order: LeastConfidentOrder,
        conf: Mapping[str, Any],
    ) -> None:
        self._learner, self._turns, self._expectation, self._order = learner, turns, expectation, order
        self._options = {key: conf[key] for key in ("preset", "encoder_weights", "device")}
        self._prototype = Path(conf["scratch"], "rest.safetensors")
        self._thread, self._stopping = threading.Thread(), threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self.output = learner.store.folder / OUTPUT
        self.state: dict[str, Any] = {"stage": "idle"}

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set() and self._thread.is_alive()

    def start(self) -> None:
        if self._thread.is_alive():
            raise InputError("The rest are being segmented already")
        if not self._unlabelled():
            raise InputError("Every image has a label")
        self.state = {"stage": "checking"}
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """The masks so far stay, and another run with the same labels does not make them again."""
        self._stopping.set()
        if self._process:
            self._process.kill()

    def _run(self) -> None:
        ending = {"stage": "failed", "message": "The run ended early. The server's terminal may say why."}
        try:
            check = self._expectation.check()  # which calibrates the report's confidences
            with self._turns:
                job = self._job(check)
            if not self._stopping.is_set():
                ending = self._follow(job) or ending
        except (InputError, OSError) as error:
            ending["message"] = one_line(error)
        finally:
            self.state = {"stage": "stopped"} if self._stopping.is_set() and ending["stage"] != "done" else ending
            self._prototype.unlink(missing_ok=True)

    def _job(self, check: SupportCheck | None) -> dict[str, Any]:
        store, support = self._learner.store, self._learner.support
        labels, prototype = self._learner.labels, None
        if support.has_object:
            support.save(prototype := str(self._prototype))
            replace(SavedPrototype.read(self._prototype), check=check).write(self._prototype)
            labels = {value: name for value, name in labels.items() if value not in support.selection.missing}
        elif len(labels) > 1:
            raise InputError("Submit a label that shows an object first")
        options = {**self._options, "support": prototype, "output": str(self.output), "labels": list(labels.items())}
        folders = {"studies": str(store.studies), "store": str(store.folder)}
        return {**folders, "images": self._unlabelled(), "options": options}

    def _follow(self, job: dict[str, Any]) -> dict[str, Any] | None:
        """Run the process to its end, and return its last word."""
        self.state, ending = {"stage": "starting", "total": len(job["images"])}, None
        command = [sys.executable, "-Pm", "monai_fss.label.page.rest_process"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:
            self._process = process
            assert process.stdin and process.stdout
            if self._stopping.is_set():
                process.kill()
            print(json.dumps(job), file=process.stdin, flush=True)
            for line in process.stdout:
                with suppress(ValueError):  # a library may print too
                    news = json.loads(line)
                    if news["stage"] == "segmenting":
                        self.state = {**self.state, **news}
                    else:
                        ending = news
        if ending and (confidences := ending.pop("confidences", None)):
            with self._turns:
                sources = self._learner.store.sources
                self._order.note({sources[name]: each for name, each in confidences.items() if name in sources})
        return ending

    def _unlabelled(self) -> list[str]:
        store = self._learner.store
        return [name for name in store.sources if name not in store.final]
