"""Runs the release build of the shell and reads its timings."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHELL = ROOT / "target" / "release" / "tabpfn-sql"


@dataclass
class Run:
    """What one process of the shell did."""

    seconds: list[float]  # for each statement
    peak_mib: float
    cpu_seconds: float


def quoted(text: object) -> str:
    """Return a SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def run(statements: list[str], threads: int, options: Sequence[str] = ()) -> Run:
    """Run the statements in one process, and fail if it does."""
    command = [str(SHELL), "--threads", str(threads), *options, "-c", ";\n".join(statements)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as shell:
        assert shell.stderr is not None
        report = shell.stderr.read()
        _, status, usage = os.wait4(shell.pid, 0)
    if status != 0:
        raise RuntimeError(report)
    seconds = [
        float(found) for found in re.findall(r"^\d+ rows? in (\S+) s$", report, re.MULTILINE)
    ]
    return Run(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
