"""CPU tensors that claim to be on a GPU and obey its rules, so that the CUDA branches run without one.

It finds tensors left on the wrong device. It says nothing of CUDA's kernels, memory or speed.
"""

import threading
import weakref
from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_MIX = (
    Tensor.copy_,
    Tensor.data.__set__,
    Tensor.grad.__set__,
    Tensor.view_as,
    torch._has_compatible_shallow_copy_type,
)

_on_gpu = weakref.WeakSet()  # of storages, so that a view is wherever its base is


def _is_gpu(device):
    return device is not None and torch.device(device).type == "cuda"


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _is_there(tensor):
    return tensor.untyped_storage() in _on_gpu


def _put_there(result):
    _on_gpu.update(tensor.untyped_storage() for tensor in _tensors(result))
    return result


def _moved(tensor, to_gpu):
    return tensor if _is_there(tensor) == to_gpu else _put_there(tensor.clone()) if to_gpu else tensor.clone()


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = _is_there(args[0]) if _tensors(args) else _is_there(tensor) if device is None else _is_gpu(device)
    result = tensor.to(dtype=dtype, memory_format=memory_format or torch.preserve_format, copy=copy)
    return _moved(_put_there(result) if _is_there(tensor) else result, to_gpu)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = _is_gpu(device)
        return generator


class _Rules(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (Tensor.to, Tensor.cpu):
            return _to(*args, **kwargs) if func is Tensor.to else _moved(args[0], False)
        if func in (Tensor.device.__get__, Tensor.is_cuda.__get__) and _is_there(args[0]):
            return GPU if func == Tensor.device.__get__ else True
        if func in (Tensor.numpy, Tensor.__array__) and _is_there(args[0]):
            raise TypeError("a tensor on the GPU cannot become a NumPy array")
        tensors = _tensors((args, kwargs))
        if func in MAY_MIX or func is torch._C._nn._parse_to or not _is_bound(tensors, kwargs):
            return func(*args, **kwargs)
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            # An index may stay on the host, and a value that is put into a slice is copied across.
            indices = _tensors(args[1])
            tensors = [args[0], *filter(_is_there, indices), *(_tensors(args[2:]) if indices else ())]
        if kwargs.get("device") is not None:
            there, kwargs["device"] = _is_gpu(kwargs["device"]), "cpu"
        else:
            there = any(map(_is_there, tensors))
            if there and any(tensor.ndim and not _is_there(tensor) for tensor in tensors):
                raise RuntimeError(f"{func.__name__} got tensors on two devices")
        if kwargs.get("generator") and getattr(kwargs["generator"], "on_gpu", False) != there:
            raise RuntimeError(f"{func.__name__} got another device's generator")
        result = func(*args, **kwargs)
        if func is torch.as_tensor:
            return _moved(result, there)
        return _put_there(result) if there else result


def _is_bound(tensors, kwargs):
    """Whether the GPU has any part in a call."""
    on_gpu = getattr(kwargs.get("generator"), "on_gpu", False)
    return on_gpu or _is_gpu(kwargs.get("device")) or any(map(_is_there, tensors))


@contextmanager
def pretend_gpu(half=False):
    """In every thread, let ``device="cuda"`` work. With ``half``, autocast rounds as it would there, slowly."""
    autocast, run = torch.autocast, threading.Thread.run

    def autocast_here(device_type, dtype=None, enabled=True):
        return autocast("cpu", dtype, enabled and half)

    def run_by_the_rules(thread):
        with _Rules():
            run(thread)

    with (
        mock.patch.multiple(torch, autocast=autocast_here, Generator=_Generator),
        mock.patch.object(threading.Thread, "run", run_by_the_rules),
        _Rules(),
    ):
        yield
