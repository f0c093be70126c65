"""How much work goes into one picture or slice."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.segnet import FewShotSegNet, Prediction
from monai_fss.networks.views import INPUT_SIZE, SUPPORT_SIZE, to_input_size


@dataclass(frozen=True)
class Preset:
    """The size that images are read at, and how the network is run on a batch of them."""

    size: int
    predict: Callable[[FewShotSegNet, Tensor], Prediction]


def _one_look(network: FewShotSegNet, images: Tensor) -> Prediction:
    return network.predict(images)


def _several_looks(network: FewShotSegNet, images: Tensor) -> Prediction:
    return network.predict(to_input_size(unit_rgb(images)))


PRESETS = {"default": Preset(INPUT_SIZE, _one_look), "accurate": Preset(SUPPORT_SIZE, _several_looks)}
