"""Data sets and episodes, and the public names of `monai_fss.io`."""

from typing import TYPE_CHECKING, Any

import lazy_loader

from monai_fss import io

if TYPE_CHECKING:
    from monai_fss.data.episodes import Episodes as Episodes
    from monai_fss.data.episodes import LoadSampled as LoadSampled
    from monai_fss.data.fss1000 import FSS1000Dataset as FSS1000Dataset
    from monai_fss.data.ph2 import PH2Dataset as PH2Dataset
    from monai_fss.data.ph2_cases import ph2_diagnoses as ph2_diagnoses
    from monai_fss.io import *  # noqa: F403
else:  # A stub for lazy_loader can name only this package's own modules.
    _own, _, _names = lazy_loader.attach(
        __name__,
        submod_attrs={
            "episodes": ["Episodes", "LoadSampled"],
            "fss1000": ["FSS1000Dataset"],
            "ph2": ["PH2Dataset"],
            "ph2_cases": ["ph2_diagnoses"],
        },
    )
    __all__ = [*_names, *io.__all__]

    def __getattr__(name: str) -> Any:
        return getattr(io, name) if name in io.__all__ else _own(name)
