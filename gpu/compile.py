#!/usr/bin/env python3
"""Compile every variant of the kernels to machine code with NVRTC, which needs no GPU.

Prints what each kernel uses, and fails on an error, a warning or over two spilled registers.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "kernels" / "cuda"
ARCHITECTURES = ("sm_80", "sm_90a")
VARIANTS = {
    "KEY_WIDTH": ["16", "64"],
    "VALUE_WIDTH": ["16", "64"],
    "WARPS": ["1", "MOST_WARPS"],
    "RAGGED": ["0", "1"],
}
# For heads of 16 on Hopper, ptxas spills this much to stay at 168 registers, which fits a third
# block on a multiprocessor.
MOST_STACK_BYTES = 8
USAGE = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes stack frame.*\n.*Used (\d+) registers(.*)"
)


def compile_program(nvrtc: ctypes.CDLL, main: str, options: list[str]) -> tuple[bool, str]:
    """Return whether a program compiled, and the compiler's report."""
    names = ("ptx.h", "common.h", "tuning.h", main)
    text = "".join(f'\n#line 1 "{name}"\n{(SOURCE / name).read_text()}' for name in names)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), None, 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    return status == 0, log.value.decode()


def main() -> int:
    """Print one line for each kernel."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libnvrtc.so, with its builtins beside it")
    args = parser.parse_args()
    for builtins in args.library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(args.library))

    programs: list[tuple[str, list[str]]] = [("elementwise.cu", [])]
    for values in itertools.product(*VARIANTS.values()):
        programs.append(("attention.cu", [f"-D{n}={value}" for n, value in zip(VARIANTS, values)]))
    failed = False
    for architecture, (name, sizes) in itertools.product(ARCHITECTURES, programs):
        options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *sizes]
        compiled, log = compile_program(nvrtc, name, options)
        kernels = USAGE.findall(log)
        for kernel, _, registers, rest in kernels:
            print(architecture, kernel, *sizes, f"{registers} registers{rest}")
        spills = any(int(stack) > MOST_STACK_BYTES for _, stack, _, _ in kernels)
        if not compiled or not kernels or spills or "warning" in log or "Performance Loss" in log:
            print(log, file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
