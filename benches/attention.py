#!/usr/bin/env python3
"""Time the attention kernel beside PyTorch's on a Hopper GPU. It needs CuPy and cuda-python."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from functools import partial

import cupy
import numpy as np
import torch
from cuda.bindings import nvrtc
from torch.nn.attention import SDPBackend, sdpa_kernel

import shell

ROWS, HEADS, WIDTH = 50_000, 8, 64
REPEATS = 3
FILES = ("ptx.h", "common.h", "tuning.h", "attention.cu")
SOURCE = "\n".join((shell.ROOT / "kernels" / "cuda" / name).read_text() for name in FILES)
TUNING = {name: int(value) for name, value in re.findall(r"#define (\w+) (\d+)\n", SOURCE)}


def teraflops(action: Callable[[], object]) -> int:
    """Return the rate of one attention, after a warm-up."""
    action()
    start, end = torch.cuda.Event(True), torch.cuda.Event(True)
    start.record()
    for _ in range(REPEATS):
        action()
    end.record()
    end.synchronize()
    return round(REPEATS * 4 * ROWS**2 * HEADS * WIDTH / start.elapsed_time(end) / 1e9)


def compiled(architecture: str) -> cupy.RawKernel:
    """Return the kernel for wide heads."""
    sizes = {"KEY_WIDTH": WIDTH, "VALUE_WIDTH": WIDTH, "WARPS": "MOST_WARPS", "RAGGED": 0}
    text = "".join(f"#define {name} {value}\n" for name, value in sizes.items()) + SOURCE
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"attention", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={architecture}".encode()])
    binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, binary)
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(binary)
        return cupy.RawModule(path=file.name).get_function("attend")


def main() -> None:
    """Print each kernel's rate, and how far ours lie from PyTorch's."""
    q = 2 * torch.randn(ROWS, HEADS, WIDTH, device="cuda")
    k, v = (torch.randn(1, HEADS, ROWS, WIDTH, device="cuda").bfloat16() for _ in range(2))
    by_head = q.bfloat16().transpose(0, 1)[None]
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, by_head, k, v)
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(backend):
            print(backend.name, teraflops(theirs), "TFLOP/s")
    expected = theirs()[0].transpose(0, 1).float()

    warps = TUNING["MOST_WARPS"]
    blocks = HEADS * -(-ROWS // (16 * TUNING["QUERY_TILES"] * warps))
    for architecture in ("sm_90", "sm_90a"):
        out = torch.full_like(q, torch.nan, dtype=torch.bfloat16)
        # The struct `Attend`, for one split and one context.
        words = [0, 0, 1, ROWS * HEADS, WIDTH, out.data_ptr(), q.data_ptr(), HEADS * WIDTH]
        words += [ROWS, HEADS, HEADS, 1, ROWS, ROWS, WIDTH, 1]
        words += [k.data_ptr(), *[0] * 31, v.data_ptr(), *[0] * 31]
        arguments = np.array([(words,)], dtype=[("words", "<u8", len(words))])
        rate = teraflops(partial(compiled(architecture), (blocks,), (32 * warps,), (arguments,)))
        error = float((out.float() - expected).norm() / expected.norm())
        print(f"ours for {architecture}", rate, f"TFLOP/s, relative difference {error:.4f}")


if __name__ == "__main__":
    main()
