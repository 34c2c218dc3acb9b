"""Neural-network operators with PyTorch's meanings, on NumPy arrays or torch tensors of any size and strides.

The tensors may be on the host or on a card. They take float16, bfloat16 or float32, and all arithmetic is done
in the kernels of `tilewright.ops.kernels`.
"""

from tilewright.ops.dot_product_attention import attention
from tilewright.ops.linear_layers import linear, quantized_linear
from tilewright.ops.pointwise import gelu, rotary_embedding, swiglu
from tilewright.ops.rows import layer_norm, rms_norm, softmax, topk

__all__ = [
    "attention",
    "gelu",
    "layer_norm",
    "linear",
    "quantized_linear",
    "rms_norm",
    "rotary_embedding",
    "softmax",
    "swiglu",
    "topk",
]
