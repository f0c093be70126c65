"""The bundle's ``network_def``."""

from collections.abc import Mapping
from typing import Any

from monai_fss.acceleration.segnet import AcceleratedSegNet
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.support.labels import Labels
from monai_fss.support.support_set import Supports, load_support


class BundleSegNet(AcceleratedSegNet):
    """A network that applies its support again after each ``load_state_dict``.

    MONAI's exporters and MONAI Label's stock app build ``network_def`` and load ``model.pt`` into it. That would
    otherwise bring back the built-in prototype.
    """

    def __init__(
        self,
        encoder: PyramidEncoder | None = None,
        decoder: FewShotDecoder | None = None,
        support: Supports = None,
        labels: Labels = None,
    ) -> None:
        super().__init__(encoder, decoder)
        self._support, self._labels = support, labels

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        outcome = super().load_state_dict(state_dict, strict, assign)
        if self._support is not None:
            load_support(self, self._support, self._labels)
        return outcome
