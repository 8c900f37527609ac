"""Makes the reference network quick to train on a GPU, where a narrow one is bound by memory."""

from __future__ import annotations

from typing import Any

import narrow_attention
import torch
import torch._inductor.config
import torch.fx.experimental._config
import torch.nn.functional as F
from tabpfn.architectures import tabpfn_v3

# Each is compiled once, for all layers and sizes. The whole network would take many minutes.
BLOCKS = (
    (tabpfn_v3.InducedSelfAttentionBlock, "_induced_attention"),
    (tabpfn_v3.TransformerBlock, "forward"),
    (tabpfn_v3.TransformerBlock, "forward_cross"),
    (tabpfn_v3.ICLTransformerBlock, "forward"),
)


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    if q.shape[-1] == narrow_attention.CHANNELS:
        return narrow_attention.attend(q, k, v)
    by_head = (tensor.to(v.dtype).transpose(1, 2) for tensor in (q, k, v))
    shared = q.shape[2] != k.shape[2]
    return F.scaled_dot_product_attention(*by_head, enable_gqa=bool(shared)).transpose(1, 2)


def replace_attention() -> None:
    """Give narrow heads our kernel, and the others flash attention."""
    narrow_attention.check("cuda", torch.bfloat16)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new shape
    tabpfn_v3.scaled_dot_product_attention = _attend


def compile_blocks() -> None:
    """Fuse the norms, rotations, activations and sums of each kind of block."""
    torch.fx.experimental._config.use_duck_shape = False  # sizes that are equal once may differ
    torch._dynamo.config.specialize_float = True
    torch._inductor.config.triton.mix_order_reduction = False  # it holds for some sizes only
    for block, method in BLOCKS:
        setattr(block, method, torch.compile(getattr(block, method), dynamic=True))
