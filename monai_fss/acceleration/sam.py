"""SAM's image encoder on the CPU's fast path."""

import copy
import logging
from importlib.metadata import version

from torch import Tensor, nn

from monai_fss.acceleration import int8
from monai_fss.acceleration.approximations import PolynomialGELU
from monai_fss.acceleration.engine import engine_serves, run_compiled, source_digest
from monai_fss.networks.sam import Sam

logger = logging.getLogger(__name__)


class AcceleratedSam(Sam):
    """Embeds in int8 on a CPU with AVX2. The prompts' decoder is small, takes any number of points, and stays."""

    def embed(self, view: Tensor) -> list[Tensor]:
        if not engine_serves(view.to(self.get_buffer("places").device)):
            return super().embed(view)
        key = f"{self.folder.name} {version('transformers')} {source_digest('networks/sam.py')}"
        return run_compiled(key, self._quantised, [view])

    def _quantised(self) -> nn.Module:
        logger.warning("Preparing SAM for this CPU. That takes some seconds, once.")
        encoder = copy.deepcopy(self.encoder)
        vars(encoder.backbone)["loss_type"] = "ForCausalLM"  # or transformers warns when the tracer reads its loss
        int8.quantise(encoder, int8.calibration_images(3, self.size))
        for block in encoder.get_submodule("backbone.blocks").children():
            block.set_submodule("mlp.activation", PolynomialGELU())
        return encoder
