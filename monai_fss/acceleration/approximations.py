"""Cheaper forms of the steps between a transformer's int8 layers, whose rounding hides the difference."""

from torch import Tensor, nn

# The normal distribution's integral as an odd polynomial about 0.5, with the least worst error in GELU: 0.0012.
# It is 0 and 1 at the two ends of its reach.
GELU_REACH = 3.4
GELU_TERMS = (0.3939239387357224, -0.05954954992233409, 6.66591475337695e-3, -4.123014578295592e-4, 1.05086375517822e-5)


class PolynomialGELU(nn.Module):
    """GELU without ``erf``, which takes over twice as long."""

    def forward(self, values: Tensor) -> Tensor:
        near = values.clamp(-GELU_REACH, GELU_REACH)
        square = near * near
        series = GELU_TERMS[-1] * square
        for term in GELU_TERMS[-2:0:-1]:
            series = (series + term) * square
        return values * ((series + GELU_TERMS[0]) * near + 0.5)


def approximate(transformer: nn.Module, bf16_attention: bool) -> None:
    """Give each block of a timm vision transformer, in place, :class:`PolynomialGELU` and perhaps attention in bf16."""
    for block in transformer.get_submodule("blocks").children():
        block.set_submodule("mlp.act", PolynomialGELU())
        if bf16_attention:
            block.get_submodule("attn.qkv").register_forward_hook(lambda _, __, packed: packed.bfloat16())
            block.get_submodule("attn.proj").register_forward_pre_hook(lambda _, mixed: mixed[0].float())
