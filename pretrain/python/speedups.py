"""Faster forms of three operations of the reference network, for training a narrow model.

The cell stages run on up to a million vectors of 64 channels, in sequences as short as a row.
PyTorch's kernels are made for wide vectors and long sequences.
"""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from tabpfn.architectures import tabpfn_v3
from torch.nn.attention import SDPBackend, sdpa_kernel

# Queries, keys and values of [sequences, heads, length, channels].
Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
# A CUDA grid holds fewer than twice as many.
MOST_SEQUENCES = 32_768


def _plain(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with torch.autocast(q.device.type, enabled=False):
        return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v


def _fused(backend: SDPBackend, *inputs: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(backend):
        if len(inputs[0]) <= MOST_SEQUENCES:
            return F.scaled_dot_product_attention(*inputs)
        parts = zip(*(tensor.split(MOST_SEQUENCES) for tensor in inputs))
        return torch.cat([F.scaled_dot_product_attention(*part) for part in parts])


KERNELS: dict[str, Attention] = {
    "flash": partial(_fused, SDPBackend.FLASH_ATTENTION),
    "efficient": partial(_fused, SDPBackend.EFFICIENT_ATTENTION),
    "plain": _plain,
}


def _seconds(kernel: Attention, inputs: list[torch.Tensor]) -> float:
    """Time the second of two passes forward and back. A kernel that refuses takes forever."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    try:
        with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            for _ in range(2):
                start = time.perf_counter()
                output = kernel(*inputs)
                torch.autograd.grad(output, inputs, torch.ones_like(output))[0].sum().item()
    except RuntimeError:
        return math.inf
    return time.perf_counter() - start


def tune_attention() -> dict[tuple[int, ...], str]:
    """Time the kernels at the first call of each rough shape. Returns the choices so far."""
    original, chosen = tabpfn_v3.scaled_dot_product_attention, dict[tuple[int, ...], str]()

    def attend(
        q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **__: Any
    ) -> torch.Tensor:
        if q.shape[-1] > 16 and q.is_cuda:  # long sequences, for which flash attention is made
            return original(q, k, v)
        inputs = [t.transpose(1, 2).to(v.dtype).expand(-1, q.shape[2], -1, -1) for t in (q, k, v)]
        shape = (q.shape[-1], *(1 << (t.shape[1] - 1).bit_length() for t in (q, k)))
        if shape not in chosen:
            chosen[shape] = min(KERNELS, key=lambda name: _seconds(KERNELS[name], inputs))
        return KERNELS[chosen[shape]](*inputs).transpose(1, 2)

    tabpfn_v3.scaled_dot_product_attention = attend
    return chosen


def _normalize(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    x = x.float()
    scale = (x.square().mean(-1, keepdim=True) + torch.finfo(torch.float32).eps).rsqrt()
    return (x * scale * gain).bfloat16()


def fuse_cell_stages(network: torch.nn.Module, least: int) -> None:
    """Compile the rotation, and the norms of `least` vectors or more. They must run under autocast.

    That is three small graphs. The whole network would take minutes to compile.
    """
    torch._dynamo.config.suppress_errors = True  # a failed compiler costs speed, not the run
    normalize, rotate = torch.compile(_normalize), torch.compile(tabpfn_v3.apply_rope)

    def norm(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        # The compiler lays out its reductions for the first size that it sees.
        if x.numel() < least * x.shape[-1]:
            return type(module).forward(module, x)
        vectors = x.reshape(-1, x.shape[-1])
        torch._dynamo.maybe_mark_dynamic(vectors, 0)
        return normalize(vectors, module.weight).view(x.shape)

    def rope(x: torch.Tensor, frequencies: torch.Tensor, **options: bool) -> torch.Tensor:
        torch._dynamo.maybe_mark_dynamic(x, (0, 2))
        return rotate(x, frequencies, **options)

    tabpfn_v3.apply_rope = rope
    for stage in (network.feature_distribution_embedder, network.column_aggregator.blocks):
        for module in stage.modules():
            if isinstance(module, torch.nn.RMSNorm):
                module.forward = partial(norm, module)
