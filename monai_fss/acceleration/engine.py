"""The CPU's fast path: a torch module, traced once, compiled by OpenVINO and kept in the user's cache.

An entry is keyed to the weights, the code, the versions of torch, timm and OpenVINO, and the kind of CPU. A run that
finds its entries loads neither timm nor the encoder's weights. The first run with a support compiles the whole encoder.
A new support compiles nothing, but a new number of labels or a tuned head compiles the decoder again.
"""

import ctypes
import functools
import hashlib
import io
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monai_fss.cache import cached_bytes
from monai_fss.networks.encoder import is_exporting

MODELS_IN_MEMORY = 8

_lock = threading.Lock()
_compiled: dict[tuple[str, int, int], Any] = {}  # least recently used first


def engine_serves(images: Tensor) -> bool:
    """Whether :func:`run_compiled` can stand in for torch on these images."""
    return (
        not is_exporting()
        and images.device.type == "cpu"
        and len(images) > 0
        and torch.backends.cpu.get_cpu_capability().startswith(("AVX2", "AVX512"))  # int8 needs these to win
        and _runtime_process() == os.getpid()  # OpenVINO's threads do not survive a fork
    )


def has_bf16() -> bool:
    """Whether the engine has instructions for bf16. Without them it may emulate it, thirty times slower than fp32."""
    return _core().get_property("CPU", "INFERENCE_PRECISION_HINT") == _openvino().Type.bf16 and not _instruction_limit()


@functools.cache
def source_digest(*patterns: str) -> str:
    """A digest of the code in some of this package's files, for a key that must change with it."""
    paths = sorted(path for pattern in patterns for path in Path(__file__).parents[1].glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def run_compiled(
    key: str,
    define: Callable[[], nn.Module],
    batched: Sequence[Tensor],
    shared: Sequence[Tensor] = (),
) -> list[Tensor]:
    """Compute ``define()(*batched, *shared)``, a tuple of tensors, one image at a time.

    One image gets all of torch's threads; a batch gets one thread for each image, side by side. Thread-safe.

    Args:
        key: changes whenever the module's code or weights do.
        define: makes the module. It is called only when the cache lacks it.
        batched: inputs with a row for each image.
        shared: inputs that every image gets whole.

    Prepare the inputs in NumPy: after any parallel torch operation, OpenMP's threads spin on the cores for 10 ms.
    """
    count, threads = len(batched[0]), torch.get_num_threads()
    example = (*(tensor[:1] for tensor in batched), *shared)
    key = f"{key} {[(tensor.dtype, tensor.shape) for tensor in example]}"
    streams = 1 if count == 1 or 2 * count < threads else threads
    with _lock:
        model = _compiled.pop((key, streams, threads), None)
        if model is None:
            model = _load(key, define, example, _settings(streams, threads))
        _compiled[key, streams, threads] = model
        if len(_compiled) > MODELS_IN_MEMORY:
            del _compiled[next(iter(_compiled))]

    inputs = [np.ascontiguousarray(tensor.detach().numpy()) for tensor in (*batched, *shared)]
    outputs = [np.empty((count, *list(port.shape)[1:]), np.float32) for port in model.outputs]
    requests = []
    try:
        for row in range(count):
            rows = [array[row : row + 1] for array in inputs[: len(batched)]]
            results = [array[row : row + 1] for array in outputs]
            requests.append(_start(model, rows + inputs[len(batched) :], results))
        while requests:
            requests.pop().wait()
    finally:
        requests.clear()  # after Ctrl-C, each waits as it is freed, and that must come before the arrays are
    return [torch.from_numpy(array) for array in outputs]


def _start(model: Any, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Any:
    """Start one image, reading from and writing to the arrays' own memory."""
    request = model.create_infer_request()
    for port, array in enumerate(inputs):
        request.set_input_tensor(port, _openvino().Tensor(array, shared_memory=True))
    for port, array in enumerate(outputs):
        request.set_output_tensor(port, _openvino().Tensor(array, shared_memory=True))
    request.start_async()
    return request


@functools.cache
def _runtime_process() -> int:
    """The process that first asked for the engine."""
    return os.getpid()


@functools.cache
def _openvino() -> ModuleType:
    """Import OpenVINO without its converter tool, which reports to its makers as soon as it is imported.

    The user's own ``openvino.convert_model`` still works: the tool is imported when they first ask for it.
    """
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        openvino = import_module("openvino")
    finally:
        del sys.modules[converter]

    def on_first_use(name: str) -> Any:
        if name not in ("convert_model", "tools"):
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        vars(openvino).update(convert_model=import_module(converter).convert_model, tools=sys.modules["openvino.tools"])
        return vars(openvino)[name]

    vars(openvino).pop("tools", None)
    vars(openvino)["__getattr__"] = on_first_use
    return openvino


@functools.cache
def _core() -> Any:
    return _openvino().Core()


def _instruction_limit() -> str:
    """The limit that the user has set on the instruction set. OpenVINO's kernels keep to it; its properties do not."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")


def _settings(streams: int, threads: int) -> dict[str, object]:
    return {
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, a CPU with bf16 would round every step to it
        "ENABLE_CPU_PINNING": False,  # pinned, two processes would crowd onto the same cores
    }


def _load(key: str, define: Callable[[], nn.Module], example: tuple[Tensor, ...], settings: dict[str, object]) -> Any:
    core = _core()

    def compile_module() -> bytes:
        graph, stream = _convert(define, example), io.BytesIO()
        return_freed_memory()
        core.compile_model(graph, "CPU", settings).export_model(stream)
        return stream.getvalue()

    # A compiled model suits one kind of CPU, and machines may share a home folder.
    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    software = [version("torch"), _openvino().__version__, source_digest("acceleration/*.py")]
    compiled = cached_bytes(f"{key} {cpu} {_instruction_limit()} {software}", compile_module)
    return_freed_memory()
    model = core.import_model(io.BytesIO(compiled), "CPU", settings)
    return_freed_memory()
    return model


def return_freed_memory() -> None:
    """glibc holds on to the hundreds of megabytes that large jobs free, and other threads cannot reuse them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _convert(define: Callable[[], nn.Module], example: tuple[Tensor, ...]) -> Any:
    """Trace the module into an OpenVINO graph of fixed shapes."""
    openvino = _openvino()
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        warnings.simplefilter("ignore")  # the tracer warns of every shape that it fixes
        example = tuple(tensor.detach().clone() for tensor in example)
        traced = torch.jit.trace(define().eval(), example, check_trace=False)
        frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
        decoder = TorchScriptPythonDecoder(traced, example_input=example)  # the frontend keeps no reference to it
        graph = frontend.convert(frontend.load(decoder))
    for parameter, tensor in zip(graph.get_parameters(), example, strict=True):
        parameter.set_element_type(openvino.Type(tensor.numpy().dtype))
        parameter.set_partial_shape(openvino.PartialShape(list(tensor.shape)))
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "FakeQuantize":
            # OpenVINO picks int8 kernels only where the range is a literal, and its tracer leaves a formula.
            for port, limit in enumerate((0, 255, 0, 255), start=1):
                node.input(port).replace_source_output(openvino.opset13.constant(limit, openvino.Type.f32).output(0))
    graph.validate_nodes_and_infer_types()
    return graph
