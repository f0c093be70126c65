"""The paper's tables, through the overlays in configs/.

``paper`` trains the paper model's four variants and tests them; ``default`` tests the shipped model; ``tables`` prints
what OUTPUT holds. Each test image is the query of one episode. In the PH² protocol its support is one other random
case, with no annotation. Scores are x 100, with half the width of their 95% bootstrap interval over episodes.
"""

import argparse
import hashlib
import json
import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import torch
from ignite.engine import Events
from ignite.handlers import TimeLimit
from monai.bundle import ConfigWorkflow
from torch import Tensor

from benchmarks.common import add_model, print_table
from monai_fss.inference.bundle import bundle_root
from monai_fss.io.atomic import atomic_write
from monai_fss.networks.paper import PaperSegNet
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.spectral import Partition
from monai_fss.run.processes import usable_cores

CONFIGS = Path(__file__).parents[1] / "configs"
VARIANTS = {
    "paper": [],
    "paper, no CLKA": ["paper_no_clka"],
    "paper, no MS-AG": ["paper_no_msag"],
    "paper, neither": ["paper_no_clka", "paper_no_msag"],
}

# MONAI would remark on every overlay that it lies outside the bundle.
logging.getLogger("monai.bundle.workflows").addFilter(lambda record: "Not all config files" not in record.getMessage())


_features: dict[bytes, list[Tensor]] = {}
_partitions: dict[bytes, list[Tensor]] = {}


def cache_frozen_steps(network: PaperSegNet | FewShotSegNet) -> None:
    """Encode and cut each image once in this process. ResNet-50's features, in fp16, take 3 MB at 224 px."""
    encode = network.encoder.forward

    def features(images: Tensor, levels: int = 4) -> list[Tensor]:
        halves = _recall(_features, lambda new: [level.half() for level in encode(new)], images)
        return [level.float() for level in halves[:levels]]

    network.encoder.forward = features
    if isinstance(network, PaperSegNet):
        cut = network.spectral.forward
        network.spectral.forward = lambda _, images: Partition(
            *_recall(_partitions, lambda new: cut(features(new), new), images)
        )


def _recall(
    store: dict[bytes, list[Tensor]], compute: Callable[[Tensor], Sequence[Tensor]], images: Tensor
) -> list[Tensor]:
    keys = [hashlib.sha256(image.cpu().numpy().tobytes()).digest() for image in images]
    if new := [index for index, key in enumerate(keys) if key not in store]:
        store.update({keys[index]: parts for index, *parts in zip(new, *compute(images[new]), strict=True)})
    return [torch.stack(parts) for parts in zip(*(store[key] for key in keys), strict=True)]


class Test(NamedTuple):
    """One cell of a table. ``support`` is "masks", "no masks", "other class" (with masks) or "built-in added"."""

    model: str
    protocol: str
    shots: int
    support: str


def tests_of(model: str) -> Iterator[Test]:
    """A model's tests. The ablations get the first two only."""
    yield from (Test(model, "fss1000", 1, support) for support in ("no masks", "masks"))
    if model == "default":
        yield Test(model, "ph2", 1, "built-in added")
    if model in ("paper", "default"):
        yield from (Test(model, "ph2", 1, "no masks"), Test(model, "fss1000", 1, "other class"))
        yield from (Test(model, "fss1000", 5, support) for support in ("no masks", "masks"))


def open_workflow(options: argparse.Namespace, model: str, base: str, protocol: str, **keys: Any) -> ConfigWorkflow:
    """What ``python -m monai.bundle run`` makes of the same files and keys."""
    overlays = [protocol]
    if model in VARIANTS:
        overlays += ["paper", *([] if options.full_width else ["paper_narrow"]), *VARIANTS[model]]
    if options.image_size and "fss1000" in protocol:
        keys["image_size"] = options.image_size
    files = [bundle_root() / "configs" / f"{base}.json", *(CONFIGS / f"{name}.json" for name in overlays)]
    workflow = ConfigWorkflow(list(map(str, files)), encoder_weights=options.encoder_weights, **keys)
    workflow.initialize()
    if options.cache_features:
        cache_frozen_steps(workflow.parser.get_parsed_content("network_def"))
    return workflow


def folder_of(options: argparse.Namespace, model: str) -> Path:
    """Where a variant's weights are kept."""
    return options.models / "-".join(VARIANTS[model] or [model])


def train(options: argparse.Namespace, model: str) -> dict[str, Any]:
    """Train one variant, and return what that took. On a CPU, its seconds are summed over the cores."""
    workflow = open_workflow(
        options,
        model,
        "train",
        "train_fss1000",
        dataset_dir=options.fss1000,
        train_classes=options.train_classes,
        test_classes=options.test_classes,
        output_dir=folder_of(options, model),
        epochs=1,
        steps=options.steps,
        batch_size=options.batch_size,
    )
    trainer = workflow.parser.get_parsed_content("train#trainer")
    losses: list[float] = []

    @trainer.on(Events.ITERATION_COMPLETED)
    def report() -> None:
        losses.append(trainer.state.output["loss"].item())
        if len(losses) % 50 == 0:
            print(f"{model}: step {len(losses)}, loss {sum(losses[-50:]) / 50:.3f}", flush=True)

    if options.time_limit:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, TimeLimit(options.time_limit))
    device = trainer.state.device
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    start = clock()
    workflow.run()
    return {
        "episodes": trainer.state.iteration * options.batch_size,
        "seconds": clock() - start,
        "image_size": workflow.parser["image_size"],
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU core",
        "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
    }


def run_test(options: argparse.Namespace, test: Test) -> dict[str, Any]:
    """Return the scores of one test."""
    keys: dict[str, Any] = {"shots": test.shots, "support_annotation": test.support in ("masks", "other class")}
    if test.protocol == "ph2":
        keys["dataset_dir"] = options.ph2
    else:
        keys |= {"dataset_dir": options.fss1000, "test_classes": options.test_classes}
    if test.model in VARIANTS:
        keys["checkpoint"] = folder_of(options, test.model) / "model.pt"
    else:
        keys["checkpoint"] = options.checkpoint
        keys |= {"preset": options.preset, "episode_inferer#built_in": test.support == "built-in added"}
    torch.backends.cudnn.benchmark = False  # a test is over before the search for kernels has paid
    workflow = open_workflow(options, test.model, "inference", f"test_{test.protocol}", **keys)
    evaluator = workflow.parser.get_parsed_content("evaluator")
    if test.support == "other class":
        indices = evaluator.data_loader.dataset.indices
        across = indices[len(indices) // 2 :] + indices[: len(indices) // 2]  # episodes come class by class
        indices[:] = [own[:1] + other[1:] for own, other in zip(indices, across, strict=True)]
    workflow.run()
    return test._asdict() | evaluator.scores()


def measure(options: argparse.Namespace) -> None:
    """Train and test ``options.task``'s models side by side, saving each result as it comes."""
    models = list(VARIANTS) if options.task == "paper" else ["default"]
    tests = [test for model in models for test in tests_of(model) if test.protocol in options.protocols]
    tests.sort(key=lambda test: test.shots)
    results: dict[str, Any] = {"data": options.name, "training": {}, "tests": []}
    os.environ["TQDM_DISABLE"] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // options.processes, 1)))

    def save(what: object) -> None:
        print(what, flush=True)
        with atomic_write(options.output / f"{options.task}.json") as path:
            path.write_text(json.dumps(results, indent=1))

    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        trainings = {pool.submit(train, options, model): model for model in models if model in VARIANTS}
        for done in as_completed(trainings):
            results["training"][trainings[done]] = done.result()
            save(f"{trainings[done]}: {done.result()}")
        runs = [pool.submit(run_test, options, test) for test in tests]
        for done in as_completed(runs):
            if not done.exception():
                results["tests"].append(result := done.result())
                save(f"{', '.join(str(result[field]) for field in Test._fields)}: mIoU {result['miou']['mean']:.3f}")
    for done in runs:
        done.result()  # a failed test is raised last, so that it does not cost the others


def print_tables(output: Path) -> None:
    """Print the results in ``output``: scores x 100, each with half the width of its 95% interval."""
    runs = [json.loads(file.read_text()) for task in ("paper", "default") if (file := output / f"{task}.json").exists()]
    scores = {Test(*(test[field] for field in Test._fields)): test for run in runs for test in run["tests"]}

    def cell(*test: Any, score: str = "miou") -> str:
        if not (found := scores.get(Test(*test), {}).get(score)):
            return "-"
        return f"{100 * found['mean']:.1f} ± {50 * (found['high'] - found['low']):.1f}"

    data = " and ".join(sorted({run["data"] for run in runs}))
    print_table(
        [f"mIoU on {data}", "support", "1-shot", "5-shot"],
        (
            [model, support, cell(model, "fss1000", 1, support), cell(model, "fss1000", 5, support)]
            for model in ("paper", "default")
            for support in ("masks", "no masks", "other class")
        ),
    )
    print_table(
        ["PH²", "support", "DSC", "Hammoud", "XOR"],
        (
            [model, support, *(cell(model, "ph2", 1, support, score=score) for score in ("dsc", "hammoud", "xor"))]
            for model, support in (("paper", "no masks"), ("default", "no masks"), ("default", "built-in added"))
        ),
    )
    trainings = {model: training for run in runs for model, training in run["training"].items()}
    print_table(
        [f"1-shot mIoU on {data}", "no masks", "masks", "parameters", "training episodes", "trained in"],
        (
            [
                model,
                *(cell(model, "fss1000", 1, support) for support in ("no masks", "masks")),
                f"{training['parameters'] / 1e6:.1f} M",
                f"{training['episodes']:,} at {training['image_size']} px",
                f"{training['seconds']:.0f} s on {training['device']}",
            ]
            for model in VARIANTS
            if (training := trainings.get(model))
        ),
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("task", choices=["paper", "default", "tables"])
    parser.add_argument("--output", type=Path, default=Path("runs/paper"), help="folder of the results")
    parser.add_argument("--models", type=Path, help="folder of the variants' weights; by default OUTPUT/models")
    parser.add_argument("--fss1000", type=Path, help="FSS-1000's folder of classes")
    parser.add_argument("--test-classes", type=Path, help="list of its test classes")
    parser.add_argument("--train-classes", type=Path, help="list of its training classes; by default all others")
    parser.add_argument("--ph2", type=Path, help="a copy of PH²; by default the one in DATA, if any")
    parser.add_argument("--protocols", nargs="+", choices=["fss1000", "ph2"], help="by default all that have data")
    parser.add_argument("--encoder-weights", type=Path, help="ResNet-50's for paper, DINOv2-S's for default")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--time-limit", type=int, help="seconds after which training stops, whatever the steps")
    parser.add_argument("--full-width", action="store_true", help="train at the authors' widths, not a sixteenth")
    parser.add_argument("--image-size", type=int, help="in place of the paper's 400 px")
    parser.add_argument("--cache-features", action="store_true", help="for a CPU: needs 6 GB at 224 px")
    parser.add_argument("--processes", type=int, default=4 if torch.cuda.is_available() else 1)


def find_data(options: argparse.Namespace) -> None:
    """Fill in the folders that were not given. Without ``--fss1000``, duts_classes stands in."""
    if options.fss1000 and not options.test_classes:
        raise SystemExit("--fss1000 needs --test-classes")
    options.name = options.fss1000.name if options.fss1000 else "duts_classes"
    if not options.fss1000:
        stand_in = options.data / "duts_classes"
        options.fss1000 = stand_in / "classes"
        options.train_classes = options.train_classes or stand_in / "splits" / "trn.txt"
        options.test_classes = options.test_classes or stand_in / "splits" / "test.txt"
    if not options.ph2 and (options.data / "ph2").is_dir():
        options.ph2 = options.data / "ph2"
    options.protocols = options.protocols or ["fss1000", *(["ph2"] if options.ph2 else [])]
    if "ph2" in options.protocols and not options.ph2:
        raise SystemExit("the ph2 protocol needs --ph2")
    options.models = options.models or options.output / "models"


def run(options: argparse.Namespace) -> None:
    find_data(options)
    if options.task != "tables":
        measure(options)
        with (options.output / "tables.md").open("w", encoding="utf-8") as file, redirect_stdout(file):
            print_tables(options.output)
    print_tables(options.output)
