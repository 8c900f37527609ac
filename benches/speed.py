#!/usr/bin/env python3
"""Time fit plus predict through the shell, beside the reference package.

Both sides get the same generated weights, table, members, context rows and threads, and load their
weights before the clock starts. The shapes alternate between classifier and regressor. The
reference's precision, fit mode and memory variant are chosen once, on the probe table, which also
serves for cached predictions and for one thread against two.

`--precision f32` turns bf16 off on both sides, and `i16` holds both to AVX2. The exit status is 1
if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shell

TOOLS = shell.ROOT / "tools"
TASKS = ("classifier", "regressor")
SHAPES = [f"{rows}x{width}" for rows in (250, 1000, 4000) for width in (10, 50, 200)] + ["10000x10"]
TEST_ROWS = 1000
# The speed-up asked for each number of rows against a cached model.
CACHED = {1: 5, 100: 3, 10_000: 3}
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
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


@dataclass
class Case:
    """A table's shape, and what is predicted of it."""

    rows: int
    features: int
    task: str


PROBE = Case(1000, 10, "classifier")


def weights(args: argparse.Namespace, task: str) -> Path:
    """Return a full-size checkpoint, which is generated if it is not there yet."""
    path = Path(
        args.folder, f"v{args.version}-{task if args.version == '3' else 'both'}.safetensors"
    )
    if not path.exists():
        own = ["--task", task] if args.version == "3" else []
        python("make_checkpoint.py", path, "--version", args.version, "--size", "full", *own)
    return path


def time_reference(args: argparse.Namespace, case: Case, settings: str) -> Any:
    """Return the report of `reference.py time`."""
    sizes = f"--rows {case.rows} --features {case.features} --test-rows {TEST_ROWS}"
    shared = f"--estimators {args.estimators} --task {case.task} --threads {args.threads}"
    options = f"{sizes} {shared} --repeats {repeats(case)} {settings}".split()
    return json.loads(python("reference.py", "time", weights(args, case.task), *options))


def repeats(case: Case) -> int:
    """Return how many runs each side gets. The best counts."""
    return 2 if case.rows * case.features <= 12_500 and case.rows <= 1000 else 1


def has_bf16() -> bool:
    """Return whether the processor multiplies bf16 itself."""
    return any(flag in Path("/proc/cpuinfo").read_text() for flag in ("avx512_bf16", "amx_bf16"))


def fastest_settings(args: argparse.Namespace) -> str:
    """Try each precision that is allowed, then the other fit mode and each memory variant."""
    allowed = ["f32", "bf16", "autocast"] if has_bf16() and args.precision == "auto" else ["f32"]

    def best(choices: list[str], variant: str) -> tuple[str, str]:
        reports = {each: time_reference(args, PROBE, f"{each} {variant}") for each in choices}
        choice = min(choices, key=lambda each: reports[each]["total_s"])
        return choice, reports[choice]["variant"]

    precision, _ = best([f"--precision {name}" for name in allowed], "--variant plain")
    modes = [f"{precision} --fit-mode {mode}" for mode in ("fit_with_cache", "fit_preprocessors")]
    return "{} --variant {}".format(*best(modes, ""))


def time_shell(
    args: argparse.Namespace, case: Case, sizes: list[int], threads: int
) -> tuple[list[float], float]:
    """Return the seconds of a fit and of predicting each number of rows, and the peak memory."""
    table, classes = Path(args.folder, "table.parquet"), 2 * (case.task == "classifier")
    python("-c", WRITE_TABLE, table, case.rows + max(sizes), case.features, classes)

    def fit(count: int) -> str:
        task = "classification" if classes else "regression"
        options = f"target => 'y', task => '{task}', max_context_rows => {case.rows}"
        train = f"(SELECT * EXCLUDE (row) FROM t WHERE row < {count})"
        return f"SELECT * FROM tabpfn_fit('m', {train}, {options})"

    prepare = [
        f"SET tabpfn.weights = {shell.quoted(weights(args, case.task))}",
        f"SET tabpfn.precision = {shell.quoted(args.precision)}",
        f"SET tabpfn.estimators = {args.estimators}",
        f"CREATE TABLE t AS SELECT * FROM {shell.quoted(table)}",
        fit(32),
    ]
    trial = ["DROP MODEL m", fit(case.rows)]
    for size in sizes:
        rows = f"row >= {case.rows} AND row < {case.rows + size}"
        trial.append(f"SELECT max(prediction) FROM tabpfn_predict('m', t) WHERE {rows}")
    run = shell.run(prepare + trial * repeats(case), threads)
    timed, step = run.seconds[len(prepare) :], len(trial)
    return min(
        (timed[at + 1 : at + step] for at in range(0, len(timed), step)), key=sum
    ), run.peak_mib


def compare_shapes(args: argparse.Namespace, settings: str) -> bool:
    """Print a row for each shape, and return whether the targets are met."""
    print("| Rows x features | Task | Ours | Reference | Speed-up | Memory | Reference |")
    speedups, met = {}, True
    for at, shape in enumerate(args.shapes):
        rows, features = map(int, shape.split("x"))
        case = Case(rows, features, TASKS[at % 2])
        seconds, peak = time_shell(args, case, [TEST_ROWS], args.threads)
        theirs = time_reference(args, case, settings)
        speedup = speedups[f"{rows:,} x {features}"] = theirs["total_s"] / sum(seconds)
        met &= 2 * peak <= theirs["peak_rss_mib"]
        met &= args.precision != "auto" or speedup >= (2 if rows >= 1000 else 1.5)
        print(
            f"| {rows:,} x {features} | {case.task} | {sum(seconds):.2f} s "
            f"| {theirs['total_s']:.2f} s | {speedup:.2f}x "
            f"| {peak:,.0f} MiB | {theirs['peak_rss_mib']:,.0f} MiB |",
            flush=True,
        )
    mean = statistics.geometric_mean(speedups.values())
    print(f"geometric mean: {mean:.2f}x")
    if args.chart:
        import chart

        label = "Speed of fit plus predict, as a multiple of the tabpfn package's"
        chart.ratios(speedups, label, args.chart, higher_is_better=True)
    return met and mean >= (3 if args.precision == "auto" else 2)


def compare_cached(args: argparse.Namespace, settings: str) -> bool:
    """Print the times of cached predictions, and return whether the targets are met."""
    sizes = " ".join(map(str, CACHED))
    cached = f"{settings} --fit-mode fit_with_cache --cached-rows {sizes} --cached-repeats 2"
    theirs = time_reference(args, PROBE, cached)["cached_s"]
    seconds, _ = time_shell(args, PROBE, [*CACHED, *CACHED], args.threads)
    met = True
    for at, (size, target) in enumerate(CACHED.items()):
        ours, other = min(seconds[1 + at :: len(CACHED)]), theirs[str(size)]
        print(f"{size:,} cached rows: {ours:.3f} s against {other:.3f} s, {other / ours:.2f}x")
        met &= other >= target * ours
    one, two = (sum(time_shell(args, PROBE, [TEST_ROWS], threads)[0]) for threads in (1, 2))
    print(f"two threads: {one / two:.2f}x as fast as one")
    return met and one >= 1.8 * two


def main() -> int:
    """Run the comparisons."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", default=SHAPES, metavar="ROWSxFEATURES")
    add("--version", choices=["3", "3.5"], default="3")
    add("--precision", choices=["auto", "f32", "i16"], default="auto")
    add("--estimators", type=int, default=2)
    add("--threads", type=int, default=2)
    add("--cached", action=argparse.BooleanOptionalAction, default=True)
    add("--reference", help="settings for reference.py time, in place of the search")
    add("--folder", type=lambda text: Path(text).resolve(), help="keeps the generated weights")
    add("--chart", type=Path, help="draws the speed-ups in this .svg file")
    args = parser.parse_args()
    os.environ.update(ONLY_AVX2 if args.precision == "i16" else {})
    with tempfile.TemporaryDirectory() as folder:
        args.folder = args.folder or folder
        settings = args.reference or fastest_settings(args)
        print("reference:", settings, flush=True)
        met = compare_shapes(args, settings)
        return int(not ((not args.cached or compare_cached(args, settings)) and met))


if __name__ == "__main__":
    sys.exit(main())
