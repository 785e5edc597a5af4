"""A network's linear layer, x·Wᵀ + b, in float32, in bfloat16 or in 8-bit integers.

Inputs and outputs are float32. Each precision is one calculation, which a device that lacks its
instructions carries out in float32 arithmetic, with the same roundings.

"bfloat16_linear" rounds x, W, b and the result to bfloat16, and adds the products in float32.

"int8_linear" rounds each row of x and of W to the integers from −127 to 127, with a scale of its
own. Transformers have a few very large activations, which would leave the others with hardly any
levels. So both rows are first turned by one rotation, which keeps their product and spreads each
entry over 128 others (Ashkboos et al., "QuaRot: Outlier-Free 4-Bit Inference in Rotated LLMs",
2024).
"""

import torch

from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.linear_layer.reference import BFLOAT16, INT8, Layer


def quickest_precision() -> str:
    """The finest of the lowered precisions that this processor has instructions for, or float32."""
    from gpubof.ops.linear_layer.cpu import has_bfloat16_product, has_byte_product

    return BFLOAT16 if has_bfloat16_product() else INT8 if has_byte_product() else "float32"


def prepare_linear(weight: torch.Tensor, bias: torch.Tensor, precision: str, backend: str) -> Layer:
    """Round and arrange a layer's weights once, and give the function that applies them.

    Parameters
    ----------
    weight, bias : Tensor
        (outputs, inputs) and (outputs,) float32.
    precision : {"float32", "bfloat16_linear", "int8_linear"}
    backend : {"auto", "fused", "library"}

    Returns
    -------
    callable
        From contiguous (n, inputs) float32 to (n, outputs) float32. No row affects another.

    Examples
    --------
    >>> layer = prepare_linear(torch.eye(2), torch.ones(2), "bfloat16_linear", "library")
    >>> layer(torch.tensor([[1.001, 2.0]])).tolist()
    [[2.0, 3.0]]
    """
    if precision != "float32" and choose_kernel("linear_layer", weight.device, backend) == "cpu":
        from gpubof.ops.linear_layer.cpu import prepare
    else:
        from gpubof.ops.linear_layer.reference import prepare
    return prepare(weight, bias, precision)
