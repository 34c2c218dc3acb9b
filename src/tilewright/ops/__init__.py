"""Neural-network operators with PyTorch's meanings, on NumPy arrays or torch tensors of any size and strides.

The tensors may be on the host or on a card. They take float16, bfloat16 or float32, and all arithmetic is done
in the kernels of `tilewright.ops.kernels`. Under PyTorch each is also `torch.ops.tilewright.NAME`.
"""

import importlib
import sys

from tilewright.ops.convolution import conv2d
from tilewright.ops.dot_product_attention import attention
from tilewright.ops.experts import combine_experts, grouped_linear, route_experts, sort_by_expert
from tilewright.ops.linear_layers import int4_linear, linear, quantized_linear
from tilewright.ops.pointwise import gelu, rotary_embedding, swiglu
from tilewright.ops.rows import argmax, cumsum, layer_norm, rms_norm, softmax, topk
from tilewright.ops.serving import mla_decode, packed_attention, paged_attention, write_cache
from tilewright.ops.tokens import cross_entropy, embedding

__all__ = [
    "argmax",
    "attention",
    "combine_experts",
    "conv2d",
    "cross_entropy",
    "cumsum",
    "embedding",
    "gelu",
    "grouped_linear",
    "int4_linear",
    "layer_norm",
    "linear",
    "mla_decode",
    "packed_attention",
    "paged_attention",
    "quantized_linear",
    "rms_norm",
    "rotary_embedding",
    "route_experts",
    "softmax",
    "sort_by_expert",
    "swiglu",
    "topk",
    "write_cache",
]

if "torch" in sys.modules:  # otherwise the first call that needs them defines them
    importlib.import_module("tilewright.ops.torch_operators")
