"""The engine that runs the pipeline over a folder."""

import errno
import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import chain, groupby, islice, pairwise
from typing import Any

from monai.data import Dataset
from monai.engines import Evaluator
from tqdm import tqdm

from monai_fss.acceleration.engine import return_freed_memory
from monai_fss.errors import InputError, causes, one_line, printable, unwrapped_errors
from monai_fss.inference.inferer import default_batch_size
from monai_fss.inference.pipeline import Item, Pipeline
from monai_fss.io.guards import HUGE_PIXELS
from monai_fss.io.ledger import Ledger
from monai_fss.run.decided import DecidedRows
from monai_fss.run.options import as_count
from monai_fss.run.processes import Processes, is_first_process, usable_cores
from monai_fss.run.results import ResultFolder, Row
from monai_fss.run.summary import Summary

MAX_WORKERS = 16
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)  # these would fail every other image too


class FolderEvaluator(Evaluator):
    """Segments a data set into an output folder, reading ahead of the network and writing behind it.

    An input that fails becomes a ``failed`` row, and the rest go on. Masks that are up to date are not made again.
    Under ``torchrun`` each process takes a share of the inputs, and the first writes the table and the report.

    Args:
        dataset: items whose ``image`` is a ``Source``, with the pipeline's preprocessing as its transform.
        ledger: the output folder.
        pipeline: what makes the masks.
        format: that of the masks; by default PNG for pictures and NIfTI for volumes.
        batch_size: pictures for one call of the network; by default what suits the device.
        passed_over: counts of the files that are not images, for the summary.
        val_handlers: ignite handlers. An iteration's output is a list of the items that ``Pipeline.predict`` gives.
        probabilities: also write each label's probabilities.
    """

    summary: Summary

    def __init__(
        self,
        dataset: Dataset,
        ledger: Ledger,
        pipeline: Pipeline,
        format: str | None = None,
        batch_size: int | None = None,
        passed_over: Mapping[str, int] | None = None,
        val_handlers: Sequence[Any] | None = None,
        probabilities: bool = False,
    ) -> None:
        super().__init__(pipeline.device, iter(()), val_handlers=val_handlers, decollate=False)
        self.logger.setLevel(logging.CRITICAL)  # ignite would tell of each error twice more
        self.dataset, self.ledger, self.pipeline = dataset, ledger, pipeline
        self.format, self.probabilities = format, probabilities
        self.workers = min(usable_cores(), MAX_WORKERS)
        self.batch_size = default_batch_size(pipeline.network) if batch_size is None else batch_size
        as_count("batch_size", self.batch_size)
        self.passed_over = passed_over or {}

    def run(self, global_epoch: int = 1) -> Summary:  # type: ignore[override]
        """Do what is left to do, and return what was done, which stays in ``summary``."""
        sources = [entry["image"] for entry in self.dataset.data]
        processes = Processes()
        with unwrapped_errors(), ExitStack() as stack:
            if is_first_process():
                stack.enter_context(self.ledger.exclusive())
            drawings = self.pipeline.drawings.find(sources)
            self._folder = ResultFolder(
                self.ledger, self.pipeline, sources, self.format, probabilities=self.probabilities, drawings=drawings
            )
            self._tasks = self._folder.tasks
            if is_first_process():
                self._folder.check()
                self._folder.keep_decisions()
                self._folder.clear_table()
            processes.wait()
            self._segment(processes.share(len(self._tasks)), global_epoch)
            if is_first_process():
                self._folder.clear_table()  # a spreadsheet may have saved it again meanwhile
            shares = processes.gather((self._rows, self._reused, self.ledger.backups))
            by_name = {name: row for share, *_ in shares for name, row in share.items()}
            decided = DecidedRows(self._folder.decisions, [by_name[task.source.name] for task in self._tasks])
            self.summary = summary = Summary(
                output=self.ledger.output,
                rows=decided.rows,
                reused=sum(reused for _, reused, _ in shares),
                others=self._folder.count_others(),
                backups=[backup for *_, backups in shares for backup in backups],
                unasked_segs=self._folder.count_unasked_segs(decided.rows),
                passed_over=self.passed_over,
                support=self.pipeline.support,
                drawn=len(drawings),
                decided=decided.notes,
            )
            if is_first_process():
                self._folder.end(summary.rows, summary.notes, summary.warnings, decided.decisions)
            processes.wait()
        return summary

    def _segment(self, indices: range, global_epoch: int) -> None:
        self._rows: dict[str, Row] = {}
        self._reused = 0
        self._writing: list[Future[Row]] = []
        # Images in tiles may be huge, so they are read and written one at a time.
        self._pool = ThreadPoolExecutor(1 if self.pipeline.network.prototype.tile else self.workers)
        seconds = 0.1 if sys.stderr.isatty() else 30  # a log needs only a line now and then
        self._progress = tqdm(
            total=len(indices),
            unit="image",
            delay=seconds,
            mininterval=seconds,
            leave=False,
            disable=not is_first_process(),
        )
        self.data_loader, self.state.epoch_length = self._batches(indices), None
        try:
            super().run(global_epoch)
            self._collect_written()
        finally:
            self._pool.shutdown(cancel_futures=True)
            self._progress.close()

    def _iteration(self, engine: Evaluator, batchdata: list[Item]) -> list[Item]:  # type: ignore[override]
        is_huge = any(math.prod(item["geometry"].shape[1:]) > HUGE_PIXELS for item in batchdata)
        if is_huge:
            self._pool.submit(lambda: None).result()  # waits for what is being read ahead
        items = self.pipeline.predict(batchdata)
        self._collect_written()
        self._writing = [self._pool.submit(self._attempt, self._write, item["index"], item) for item in items]
        if is_huge:
            wait(self._writing)
            return_freed_memory()
        return items

    def _batches(self, indices: range) -> Iterator[list[Item]]:
        """Yield what needs the network, while the next batch is being read."""
        reading = (
            [self._pool.submit(self._attempt, self._read, index) for index in group] for group in self._groups(indices)
        )
        for futures, _ in pairwise(chain(reading, [[]])):
            outcomes = [future.result() for future in futures]
            for row in (outcome for outcome in outcomes if "status" in outcome):
                self._reused += row["status"] != "failed"
                self._add_row(row)
            if items := [outcome for outcome in outcomes if "status" not in outcome]:
                yield items

    def _groups(self, indices: range) -> Iterator[list[int]]:
        """A volume is a batch of its own, so that volumes do not pile up in memory."""
        for is_volume, alike in groupby(indices, lambda index: self._tasks[index].source.is_volume):
            while group := list(islice(alike, 1 if is_volume else self.batch_size)):
                yield group

    def _read(self, index: int) -> Item | Row:
        task = self._tasks[index]
        if row := self._folder.finished_row(task):
            if self._folder.lacks_overlay(task):
                self._folder.restore_overlay(task, self.pipeline.described(self.dataset[index]), row)
            return row
        item = {**self.pipeline.described(self.dataset[index], task.drawing), "index": index}
        correction = self._folder.keep_correction(task, item)
        return correction[0] if correction else item

    def _write(self, index: int, item: Item) -> Row:
        return self._folder.save(self._tasks[index], item, self.pipeline.finish(item))

    def _attempt(self, step: Callable[..., Item | Row], index: int, *arguments: Any) -> Item | Row:
        try:
            return step(index, *arguments)
        except Exception as error:  # a decoder may raise anything, and one file must not stop a cohort
            for cause in causes(error):
                if isinstance(cause, OSError) and cause.errno in DISK_ERRORS:
                    advice = "once that is mended, the same command does the rest"
                    raise InputError(f"{self.ledger.output}: {cause.strerror}; {advice}") from error
            return {"image": self._tasks[index].source.name, "status": "failed", "message": one_line(error)}

    def _collect_written(self) -> None:
        for future in self._writing:
            self._add_row(future.result())

    def _add_row(self, row: Row) -> None:
        self._rows[row["image"]] = row
        self._progress.update()
        if row["status"] == "failed":
            name, message = printable(row["image"]), row["message"]
            write = tqdm.write if sys.stderr.isatty() else print
            write(f"failed: {message}" if name in message else f"failed: {name}: {message}", file=sys.stderr)
