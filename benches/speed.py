#!/usr/bin/env python3
"""Time fit plus predict through the shell, beside the reference package.

Both sides get the same weights, table, members, context rows and threads, and load their weights
before the clock starts. The reference's precision and fit mode are chosen once, with two members;
then each of its memory variants runs on each table, and the lowest time and lowest memory count.
The exit status is 1 if a target is missed: twice the speed, in less memory.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import shell

TOOLS = shell.ROOT / "tools"
TARGET_SPEEDUP = 2.0
VARIANTS = ("plain", "saving", "batched", "batched-saving")
# Run in a child: had this process loaded PyTorch, the shell's peak memory would start from that.
WRITE_TABLE = """
import sys, pandas, reference
rows, features, classes = map(int, sys.argv[2:])
x, y = reference.synthetic_table(rows, features, classes, 0)
pandas.DataFrame(x).add_prefix("x").assign(y=y, row=range(rows)).to_parquet(sys.argv[1])
"""


def python(*arguments: object) -> str:
    """Run this interpreter among the tools and return what it prints."""
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=TOOLS, text=True)


def time_reference(args: argparse.Namespace, rows: int, members: int, settings: list[str]) -> Any:
    """Return the report of `reference.py time`."""
    sizes = f"--rows {rows} --features {args.features} --test-rows {args.test_rows}"
    shared = f"--estimators {members} --task {args.task} --threads {args.threads}"
    settings = ["--repeats", "1", *settings]
    return json.loads(
        python("reference.py", "time", args.weights, *f"{sizes} {shared}".split(), *settings)
    )


def fastest_settings(args: argparse.Namespace) -> list[str]:
    """Try each precision that this CPU has, and both fit modes."""
    native_bf16 = any(
        flag in Path("/proc/cpuinfo").read_text() for flag in ("avx512_bf16", "amx_bf16")
    )
    trials = []
    for precision in ("f32", "bf16", "autocast") if native_bf16 else ("f32",):
        for mode in ("fit_with_cache", "fit_preprocessors"):
            settings = ["--precision", precision, "--fit-mode", mode]
            report = time_reference(args, args.rows[0], 2, [*settings, "--variant", "plain"])
            trials.append((report["total_s"], settings))
    return min(trials)[1]


def time_shell(args: argparse.Namespace, rows: int, table: Path) -> tuple[float, float, float]:
    """Return the best fit and predict times, and the peak memory."""
    classes = 2 if args.task == "classifier" else 0
    python("-c", WRITE_TABLE, table, rows + args.test_rows, args.features, classes)

    def fit(count: int) -> str:
        task = "classification" if classes else "regression"
        options = f"target => 'y', task => '{task}', max_context_rows => {rows}"
        train = f"(SELECT * EXCLUDE (row) FROM t WHERE row < {count})"
        return f"SELECT * FROM tabpfn_fit('m', {train}, {options})"

    predict = f"SELECT max(prediction) FROM tabpfn_predict('m', t) WHERE row >= {rows}"
    prepare = [
        f"SET tabpfn.weights = {shell.quoted(args.weights)}",
        f"SET tabpfn.precision = {shell.quoted(args.precision)}",
        f"SET tabpfn.estimators = {args.estimators}",
        f"CREATE TABLE t AS SELECT * FROM {shell.quoted(table)}",
        fit(32),
    ]
    result = shell.run(prepare + ["DROP MODEL m", fit(rows), predict] * args.repeats, args.threads)
    timed = result.seconds[len(prepare) :]
    fit_seconds, predict_seconds = min(zip(timed[1::3], timed[2::3]), key=sum)
    return fit_seconds, predict_seconds, result.peak_mib


def main() -> int:
    """Print one table row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--weights", type=lambda text: Path(text).resolve(), help="default: generated, at full size"
    )
    add("--task", choices=["classifier", "regressor"], default="classifier")
    add("--rows", type=int, nargs="+", default=[1000, 4000])
    for name, default in (
        ("features", 20),
        ("test-rows", 1000),
        ("estimators", 8),
        ("threads", 2),
        ("repeats", 2),
    ):
        add(f"--{name}", type=int, default=default)
    add(
        "--reference", type=str.split, help="settings for reference.py time, in place of the search"
    )
    add("--precision", default="auto", help="the value of tabpfn.precision")
    args = parser.parse_args()

    missed = False
    with tempfile.TemporaryDirectory() as folder:
        if args.weights is None:
            args.weights = Path(folder) / f"full-v3-{args.task}.safetensors"
            python("make_checkpoint.py", args.weights, "--task", args.task, "--size", "full")
        settings = args.reference or fastest_settings(args)
        print("reference:", *settings)
        print("| Rows | Fit | Predict | Total | Reference | Speed-up | Memory | Reference |")
        for rows in args.rows:
            fit, predict, peak = time_shell(args, rows, Path(folder) / "table.parquet")
            variants = [[*settings, "--variant", variant] for variant in VARIANTS]
            reports = [time_reference(args, rows, args.estimators, each) for each in variants]
            their_time = min(report["total_s"] for report in reports)
            their_peak = min(report["peak_rss_mib"] for report in reports)
            speedup = their_time / (fit + predict)
            missed |= speedup < TARGET_SPEEDUP or peak >= their_peak
            print(
                f"| {rows:,} | {fit:.2f} s | {predict:.2f} s | {fit + predict:.2f} s "
                f"| {their_time:.2f} s | {speedup:.2f}x "
                f"| {peak:,.0f} MiB | {their_peak:,.0f} MiB |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
