"""The CPU's fast path: OpenVINO and int8, applied to a network from outside."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
