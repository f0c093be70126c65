"""The MONAI Label app: what each request does."""

import logging
import os
import threading
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.batch_infer import BatchInferTask
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from monai_fss.errors import InputError, one_line
from monai_fss.inference.bundle import load_network
from monai_fss.io.folders.sources import Source, as_source
from monai_fss.label.datastore import StudiesDatastore
from monai_fss.label.grid import Grid
from monai_fss.label.learner import Learner
from monai_fss.label.next_sample import LeastConfidentOrder, RandomOrder, RepresentativeOrder
from monai_fss.label.page.display import upright_grid
from monai_fss.label.page.expectation import Expectation
from monai_fss.label.page.rest import RestRun
from monai_fss.label.store import FINAL, LabelStore, NotFoundError
from monai_fss.label.tasks import DrawnTask, FineTuneTask, NextSample, ProposalTask
from monai_fss.label.turns import Turns

logger = logging.getLogger(__name__)

SAVE_AFTER_SECONDS = 3.0


class FewShotApp(MONAILabelApp):
    """Proposes masks from the labels submitted so far.

    Args:
        app_dir: this package's folder, which nothing writes to.
        studies: the folder of images.
        conf: the options of ``serve``, and ``scratch``, the server's private temporary folder.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, Any]) -> None:
        self._scratch = Path(conf["scratch"])
        store, network = LabelStore(studies, conf["output"]), load_network(conf["encoder_weights"], conf["device"])
        self.learner = Learner(store, network, conf["support"], conf["labels"], conf["preset"])
        self._lock = Turns()  # requests run one at a time, but saving and checking run beside them
        self._least_confident = LeastConfidentOrder(self.learner.pipeline)
        self.expectation = Expectation(self.learner, self._lock)
        self.rest = RestRun(self.learner, self._lock, self.expectation, self._least_confident, conf)
        self._saving: threading.Timer | None = None
        super().__init__(
            app_dir,
            studies,
            conf,
            name="monai-fss",
            description="Few-shot segmentation: every submitted label improves the next proposal",
            version=version("monai-fss"),
            labels=list(self.learner.labels.values()),
        )

    def init_datastore(self) -> StudiesDatastore:
        return StudiesDatastore(self.learner.store, self.learner.labels, self._scratch)

    def init_infers(self) -> dict[str, InferTask]:
        models: dict[str, tuple[str, str]] = {
            "proposal": (InferType.SEGMENTATION, "A mask from the labels so far"),
            # Before `clicks`, so that it is OHIF's default. Slicer does not list its type.
            "points": ("vista3d", "The proposal, corrected by OHIF's clicks on one of its labels"),
            "clicks": (InferType.DEEPGROW, "The proposal, corrected by foreground and background clicks and a box"),
        }
        infers = {name: ProposalTask(*model, self.learner, self._scratch) for name, model in models.items()}
        drawn = DrawnTask(InferType.SCRIBBLES, "The whole object, from a few drawn slices", self.learner, self._scratch)
        return {**infers, "drawn": drawn}

    def init_strategies(self) -> dict[str, Strategy]:
        return {  # the first is Slicer's default
            "random": NextSample("Any unlabelled image", RandomOrder()),
            "representative": NextSample(
                "The image most like others that no label resembles", RepresentativeOrder(self.learner.pipeline)
            ),
            "least_confident": NextSample("The image whose proposal is most in doubt", self._least_confident),
        }

    def init_trainers(self) -> dict[str, TrainTask]:
        return {"proposal": FineTuneTask(self.learner)}

    def info(self) -> dict[str, Any]:
        """Viewers ask for this when training ends, which brings the tuned decoder into the prototype's file."""
        self._update()
        return super().info()

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        task = _named("model", request.get("model"), self._infers)
        upload = self._upload(request["image"])
        source = upload or self.datastore().source(str(request["image"]))
        tag = str(request.get("label_tag") or "original") if request.get("save_label") and not upload else None
        if tag == FINAL:
            raise InputError(f"A proposal that nobody has reviewed cannot be tagged {FINAL!r}: submit it as a label")
        # Points are voxels of the mask that comes back: a NRRD is for a viewer, and the others lie as the file does.
        for_viewer = request.get("result_extension") == ".nrrd" and not upload
        grid = partial(self.datastore().grid, str(request["image"])) if for_viewer else Grid.of_file
        if request.get("upright"):
            grid = upright_grid
        if request.get("image_key"):
            self.datastore().checked_name(str(request["image"]), request["image_key"])
        with self._lock:
            self._update()
            file, params = task({**request, "image": source, "grid": grid, "drawn": self._upload(request.get("label"))})
        if tag and file:
            segments = [{"name": name} for name in params["label_names"]] if Path(file).suffix != ".png" else []
            info = {"params": params, "label_info": segments}
            if request.get("upright") and for_viewer:
                info["upright"] = True
            try:
                self.datastore().save_label(str(request["image"]), file, tag, info)
            except InputError:
                Path(file).unlink()
                raise
        return {"label": file, "tag": tag, "file": file, "params": params}

    def batch_infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """Save a proposal for each image. MONAI Label's own loop needs a GPU, and stops at an unreadable file."""
        outcomes, chosen = {}, {"images": request.get("images") or "all"}
        self.datastore().refresh()
        for image in map(str, BatchInferTask().get_images(chosen, self.datastore())):
            try:
                result = self.infer({**request, "image": image, "save_label": True, "output": None})
                Path(result["file"]).unlink()
                outcomes[image] = result["params"]
            except InputError as error:
                outcomes[image] = {"error": one_line(error)}
        return outcomes

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        strategy = _named("strategy", request.get("strategy"), self._strategies)
        with self._lock:
            self.datastore().refresh()
            for _ in self.datastore().list_images():
                if not (sample := strategy(request, self.datastore())):
                    break
                if request.get("copy") is False:
                    self.datastore().spare_copy(sample["id"])
                    return sample
                try:
                    return {**sample, "path": self.datastore().get_image_uri(sample["id"])}
                except InputError as error:
                    logger.warning("Not offered: %s", one_line(error))
        return {}

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        trainer = _named("trainer", request.get("model"), self._trainers)
        with self._lock:
            self._update()
            return trainer(request, self.datastore())

    def on_init_complete(self) -> None:
        super().on_init_complete()
        self.save()

    def on_save_label(self, image_id: str, label_id: str) -> None:
        self._update()

    def model_file(self, model: str, validate: bool = True) -> str | None:
        """The prototype, as of now."""
        if model not in self._infers:
            return None
        self.datastore().refresh()
        self.save()
        return str(self.learner.prototype_path)

    def save(self) -> None:
        """Bring the prototype's file, and the sums for the next start, up to date."""
        with self._lock:
            try:
                self.learner.update()
                self.learner.save()
            except InputError as error:  # the labels themselves are already safe
                logger.warning(one_line(error))
            if self._saving:
                self._saving.cancel()

    def close(self) -> None:
        """Stop what runs in the background, and `save`."""
        self.rest.stop()
        self._lock.end()
        self.save()

    def _update(self) -> None:
        with self._lock:
            self.learner.store.notice_changes()
            if self.learner.update() and self._server_mode:
                if self._saving:
                    self._saving.cancel()
                self._saving = threading.Timer(SAVE_AFTER_SECONDS, self.save)
                self._saving.start()

    def _upload(self, image: object) -> Source | None:
        """MONAI Label passes an uploaded file as a path. Any other path on this machine is not a client's to read."""
        path = Path(os.path.normpath(str(image)))
        return as_source(path) if self._scratch in path.parents else None


def _named(kind: str, name: object, tasks: dict[str, Any]) -> Any:
    if str(name) not in tasks:
        raise NotFoundError(f"There is no {kind} {name!r}; there is {', '.join(tasks)}")
    return tasks[str(name)]
