"""Attention for heads of 16 channels on a GPU, forward and back, in Triton.

The cell stages attend within tens of thousands of sequences as short as a row, or to a few inducing
points. PyTorch's kernels pad those to 64 or 128 tokens, and then take longer than all other work.
Tensors are dense, of [sequences, tokens, heads, 16].
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

CHANNELS = 16
TILE = 32
_CHANNELS, _TILE = tl.constexpr(CHANNELS), tl.constexpr(TILE)
_SCALE = tl.constexpr(CHANNELS**-0.5)
_SCALE_BASE_2 = tl.constexpr(1.44269504 * CHANNELS**-0.5)
# One compiled kernel serves all sizes, so that none is compiled while a graph is recorded.
_SIZES = ["lanes", "heads", "queries", "keys"]

Three = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


@triton.jit
def _tile(lane: tl.tensor, heads: tl.tensor, length: tl.tensor, first: tl.tensor) -> tl.tuple:
    """Return where some tokens of one head of one sequence lie, and which of them exist."""
    tokens = first + tl.arange(0, _TILE)
    places = ((lane // heads * length + tokens) * heads + lane % heads)[:, None]
    return places, places * _CHANNELS + tl.arange(0, _CHANNELS)[None, :], (tokens < length)[:, None]


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    log_total: tl.tensor,
    lanes: tl.tensor,
    heads: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
) -> None:
    lane, first = tl.program_id(0) % lanes, tl.program_id(0) // lanes * _TILE
    places, at_q, is_q = _tile(lane, heads, queries, first)
    own_q = tl.load(q + at_q, is_q, 0.0)
    highest = tl.full((_TILE, 1), float("-inf"), tl.float32)
    total, sums = tl.zeros((_TILE, 1), tl.float32), tl.zeros((_TILE, _CHANNELS), tl.float32)
    for start in range(0, keys, _TILE):
        _, at_k, is_k = _tile(lane, heads, keys, start)
        scores = tl.dot(own_q, tl.trans(tl.load(k + at_k, is_k, 0.0))) * _SCALE_BASE_2
        scores = tl.where((start + tl.arange(0, _TILE) < keys)[None, :], scores, float("-inf"))
        high = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp2(scores - high), tl.exp2(highest - high)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(own_q.dtype), tl.load(v + at_k, is_k, 0.0), sums * fade)
        highest = high
    tl.store(out + at_q, sums / total, is_q)
    tl.store(log_total + places, highest + tl.log2(total), is_q)


@triton.jit
def _gradients(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    log_total: tl.tensor,
    d_out: tl.tensor,
    lane: tl.tensor,
    heads: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    first_query: tl.tensor,
    first_key: tl.tensor,
) -> tl.tuple:
    """Return what one tile of queries and one of keys add to the three gradients."""
    places, at_q, is_q = _tile(lane, heads, queries, first_query)
    _, at_k, is_k = _tile(lane, heads, keys, first_key)
    own_q, own_d_out = tl.load(q + at_q, is_q, 0.0), tl.load(d_out + at_q, is_q, 0.0)
    own_k, own_v = tl.load(k + at_k, is_k, 0.0), tl.load(v + at_k, is_k, 0.0)
    scores = tl.dot(own_q, tl.trans(own_k)) * _SCALE_BASE_2
    weights = tl.exp2(scores - tl.load(log_total + places, is_q, 0.0))
    weights = tl.where((first_key + tl.arange(0, _TILE) < keys)[None, :], weights, 0.0)
    own_out = tl.load(out + at_q, is_q, 0.0).to(tl.float32)
    expected = tl.sum(own_out * own_d_out.to(tl.float32), 1, keep_dims=True)
    d_scores = (weights * (tl.dot(own_d_out, tl.trans(own_v)) - expected) * _SCALE).to(own_q.dtype)
    d_v = tl.dot(tl.trans(weights.to(own_q.dtype)), own_d_out)
    return tl.dot(d_scores, own_k), tl.dot(tl.trans(d_scores), own_q), d_v


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    log_total: tl.tensor,
    d_out: tl.tensor,
    d_q: tl.tensor,
    d_k: tl.tensor,
    d_v: tl.tensor,
    lanes: tl.tensor,
    heads: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
) -> None:
    """Each program sums for one tile of queries, and then for the same tile of keys."""
    lane, first = tl.program_id(0) % lanes, tl.program_id(0) // lanes * _TILE
    if first < queries:
        sum_q = tl.zeros((_TILE, _CHANNELS), tl.float32)
        for start in range(0, keys, _TILE):
            sum_q += _gradients(
                q, k, v, out, log_total, d_out, lane, heads, queries, keys, first, start
            )[0]
        places, at, exists = _tile(lane, heads, queries, first)
        tl.store(d_q + at, sum_q, exists)
    if first < keys:
        sum_k = tl.zeros((_TILE, _CHANNELS), tl.float32)
        sum_v = tl.zeros((_TILE, _CHANNELS), tl.float32)
        for start in range(0, queries, _TILE):
            parts = _gradients(
                q, k, v, out, log_total, d_out, lane, heads, queries, keys, start, first
            )
            sum_k, sum_v = sum_k + parts[1], sum_v + parts[2]
        places, at, exists = _tile(lane, heads, keys, first)
        tl.store(d_k + at, sum_k, exists)
        tl.store(d_v + at, sum_v, exists)


def _launch(kernel: Any, tokens: int, *tensors: torch.Tensor) -> None:
    (sequences, queries, heads, _), keys = tensors[0].shape, tensors[1].shape[1]
    grid = (sequences * heads * triton.cdiv(tokens, TILE),)
    dense = (tensor.contiguous() for tensor in tensors)
    kernel[grid](*dense, sequences * heads, heads, queries, keys, num_warps=1, num_stages=2)


def _outputs(q: torch.Tensor, *_: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:-1], dtype=torch.float32)


def _input_gradients(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: torch.Tensor) -> Three:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


@torch.library.custom_op("tabpfn::narrow_attention", mutates_args=())
def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    outputs = _outputs(q)
    _launch(_forward, q.shape[1], q, k, v, *outputs)
    return outputs


@torch.library.custom_op("tabpfn::narrow_attention_backward", mutates_args=())
def _attend_backward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    log_total: torch.Tensor,
    d_out: torch.Tensor,
) -> Three:
    gradients = _input_gradients(q, k, v)
    _launch(_backward, max(q.shape[1], k.shape[1]), q, k, v, out, log_total, d_out, *gradients)
    return gradients


_attend.register_fake(_outputs)
_attend_backward.register_fake(_input_gradients)
_attend.register_autograd(
    lambda ctx, d_out, _: _attend_backward(*ctx.saved_tensors, d_out.contiguous()),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs, *output),
)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Return softmax attention within each sequence, in the type of `v`."""
    return _attend(q.to(v.dtype).contiguous(), k.to(v.dtype).contiguous(), v.contiguous())[0]


def check(device: str, dtype: torch.dtype) -> None:
    """Raise unless the output and the gradients are PyTorch's, to within rounding."""
    for queries, keys in ((7, 7), (4, 45), (70, 32), (33, 100)):
        shapes = [(3, tokens, 4, CHANNELS) for tokens in (queries, keys, keys, queries)]
        *inputs, d_out = (torch.randn(s, device=device).to(dtype).requires_grad_() for s in shapes)
        by_head = (tensor.float().transpose(1, 2) for tensor in inputs)
        theirs = torch.nn.functional.scaled_dot_product_attention(*by_head).transpose(1, 2)
        found = [
            (out, *torch.autograd.grad(out, inputs, d_out))
            for out in (attend(*inputs), theirs.to(dtype))
        ]
        torch.testing.assert_close(*found, atol=0.04, rtol=0.02)
