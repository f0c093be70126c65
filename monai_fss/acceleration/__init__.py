"""The CPU's fast path: OpenVINO and int8, applied to a network from outside.

It needs an x86 CPU with AVX2, and no compiler. Both graphs are traced from the torch modules, so the network has one
definition. The encoder's linear layers, 90% of its arithmetic, run in int8. Its attention runs in bf16 where the CPU
has that and ``ONEDNN_MAX_CPU_ISA`` is not set, and its GELU is a polynomial. Its norms, the prototype's responses, the
distilled head and the decoder stay in fp32.

Plain torch in fp32 serves everything else: other CPUs, other backbones and input sizes, a decoder that is training, a
process that was forked after the engine ran, MONAI's exporters, and ``fast=False``. So an export gives the masks of
``fast=False``.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
