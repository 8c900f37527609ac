#!/usr/bin/env python3
"""Check and time the GPU back end beside the reference package. Start it through gpu/run.

kernels   each fused operation against its twin, then the network against recorded answers
sql       the same statements on the card and on the CPU
accuracy  full-size logits in f32 and bf16, and the reference's in its half precisions
speed     fit and cached predict, for each of --rows

The report is written again after every step. The exit status is 1 if a step fails or misses its
target.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import speed

import shell

Json = dict[str, Any]
Step = Callable[[argparse.Namespace], Json]

PARTS = ("kernels", "sql", "accuracy", "speed")
FEATURES = 20
# The speed-up asked for each number of predicted rows.
PREDICT_TARGETS = {1: 2.0, 100: 2.0, 10_000: 1.0}
PREDICT_REPEATS = 4
# The shell rounds to milliseconds, so its times are counted at their upper bound.
ROUNDING_S = 0.0005
COMPARE_DEVICES = """
CREATE TABLE t AS SELECT * FROM 'sql/penguins.csv' WHERE body_mass_g IS NOT NULL;
SET tabpfn.device = 'cpu'; SET tabpfn.precision = 'f32';
CREATE TABLE a AS SELECT * FROM tabpfn_predict(t, t, {options}, prefix => 'cpu_');
SET tabpfn.device = '{device}'; SET tabpfn.precision = '{precision}';
SELECT count(*) - count({gap}) AS missing, max({gap}) AS gap FROM tabpfn_predict(t, a, {options})
"""


def engine_tests(args: argparse.Namespace, cases: Path, *filters: str) -> Json:
    """Run some of the engine's tests, and collect their verdicts and the gaps that they print."""
    command = [args.tests, "--include-ignored", "--show-output", "--test-threads=1", *filters]
    environment = os.environ | {"TABPFN_PARITY_CASES": str(cases)}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    verdicts = dict(re.findall(r"^test (\S+) \.\.\. (\w+)$", done.stdout, re.MULTILINE))
    gaps = re.findall(r"^(.+): (\d\.\de-?\d+)$", done.stdout, re.MULTILINE)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    passed = done.returncode == 0 and bool(verdicts)
    return {"passed": passed, "tests": verdicts, "gaps": {name: float(gap) for name, gap in gaps}}


def check_sql(args: argparse.Namespace) -> Json:
    """Compare probabilities, and quantiles in standard deviations, with the CPU's in f32."""
    tasks = {
        "classifier": ("target => 'sex'", "abs(confidence - cpu_confidence)"),
        "regressor": (
            "target => 'bill_length_mm', quantiles => [0.1]",
            "greatest(abs(prediction - cpu_prediction), abs(q10 - cpu_q10)) / 5.5",
        ),
    }
    passed, gaps = True, {}
    for precision, tolerance in (("f32", 1e-3), ("bf16", 5e-2)):
        for task, (options, gap) in tasks.items():
            sql = COMPARE_DEVICES.format(
                options=options, gap=gap, device=args.device, precision=precision
            )
            command = [args.shell, "--quiet", "--format", "csv", "-c", sql]
            printed = subprocess.check_output(command, cwd=shell.ROOT, text=True)
            answer = next(csv.DictReader(printed.splitlines()[-2:]))
            gaps[f"{task} {precision}"] = float(answer["gap"])
            passed &= answer["missing"] == "0" and float(answer["gap"]) <= tolerance
    return {"passed": passed, "gaps": gaps}


def weights(args: argparse.Namespace, task: str) -> Path:
    """Generate a checkpoint, or find it from an earlier run."""
    path: Path = args.shell.parent / f"{args.size}-v3-{task}.safetensors"
    if not path.exists():
        speed.python("make_checkpoint.py", path, "--task", task, "--size", args.size)
    return path


def check_accuracy(args: argparse.Namespace, task: str) -> Json:
    """Measure each side's largest logit error against the reference in f32 on the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        model = weights(args, task)
        theirs = json.loads(speed.python("half_precision.py", model, folder, args.device))
        report = engine_tests(args, Path(folder), "gpu_logits")
    gaps = {name.split()[-1]: gap for name, gap in report["gaps"].items()}
    ours = gaps["bf16"]
    # The target is the reference in the same format. Its own choice on a GPU, f16, has 3 more bits.
    passed = report["passed"] and gaps["f32"] <= 1e-3 and ours <= theirs["bf16"]
    errors = {"bf16": ours, "reference": theirs, "as_near_as_f16": ours <= theirs["f16"]}
    return report | errors | {"passed": passed}


def time_shell(args: argparse.Namespace, rows: int, members: int, fits: int) -> Json:
    """Return the lowest times of a fit, and of each size of prediction from the last fit."""

    def fit(count: int) -> str:
        task = "classification" if args.task == "classifier" else "regression"
        train = f"(SELECT * EXCLUDE (row) FROM t WHERE row < {count})"
        options = f"target => 'y', task => '{task}', max_context_rows => {rows}"
        return f"SELECT * FROM tabpfn_fit('m', {train}, {options})"

    with tempfile.TemporaryDirectory() as folder:
        table, classes = Path(folder) / "table.parquet", 2 * (args.task == "classifier")
        speed.python("-c", speed.WRITE_TABLE, table, rows + max(args.test_rows), FEATURES, classes)
        prepare = [
            f"SET tabpfn.weights = {shell.quoted(weights(args, args.task))}",
            f"SET tabpfn.device = {shell.quoted(args.device)}",
            f"SET tabpfn.estimators = {members}",
            f"CREATE TABLE t AS SELECT * FROM {shell.quoted(table)}",
            *(
                f"CREATE TABLE t{n} AS SELECT * FROM t WHERE row >= {rows} AND row < {rows + n}"
                for n in args.test_rows
            ),
            fit(min(rows, 10_000)),
        ]
        timed = {"fit": [fit(rows)] * fits} | {
            str(n): [f"SELECT max(prediction) FROM tabpfn_predict('m', t{n})"] * PREDICT_REPEATS
            for n in args.test_rows
        }
        seconds = shell.run(prepare + sum(timed.values(), []), args.threads).seconds
    rest = iter(seconds[len(prepare) :])
    return {name: min(next(rest) for _ in runs) + ROUNDING_S for name, runs in timed.items()}


def time_reference(args: argparse.Namespace, rows: int, members: int, fits: int) -> list[Json]:
    """Return the reference's report in each setting that there is time for at this size."""
    precisions = ["autocast", "bf16"] if rows <= 100_000 else ["autocast"]
    caches = ["--kv exact", "--kv int8"] if members > 1 else ["--kv exact --variant plain"]
    searched = [f"--precision {precision} {cache}" for precision in precisions for cache in caches]
    shared = (
        f"--rows {rows} --features {FEATURES} --test-rows 1 --estimators {members} "
        f"--device {args.device} --threads {args.threads} --repeats {fits} "
        f"--cached-repeats {PREDICT_REPEATS} --cached-rows {' '.join(map(str, args.test_rows))}"
    )
    model = weights(args, args.task)
    return [
        json.loads(speed.python("reference.py", "time", model, *f"{shared} {settings}".split()))
        for settings in args.reference or searched
    ]


def check_speed(args: argparse.Namespace, rows: int) -> Json:
    """Compare each of our times with the reference's lowest in any setting."""
    members, fits = (8, 2) if rows < 50_000 else (1, 1)
    ours = time_shell(args, rows, members, fits)
    print(json.dumps(ours))
    if args.no_reference:
        return {"passed": True, "members": members, "seconds": ours}
    reports = time_reference(args, rows, members, fits)
    theirs = {"fit": min(report["lowest_fit_s"] for report in reports)}
    targets = {"fit": 2.0 if rows <= 10_000 else 1.0}
    for size in args.test_rows:
        theirs[str(size)] = min(report["cached_s"][str(size)] for report in reports)
        targets[str(size)] = PREDICT_TARGETS.get(size, 1.0)
    speedups = {name: round(theirs[name] / ours[name], 2) for name in ours}
    return {
        "passed": all(theirs[name] >= target * ours[name] for name, target in targets.items()),
        "members": members,
        "seconds": ours,
        "reference_seconds": theirs,
        "speedups": speedups,
        "reference_reports": reports,
    }


def describe_cards(_: argparse.Namespace) -> Json:
    """Name the hardware."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return {"passed": True, "cards": subprocess.check_output(query, text=True).splitlines()}


def main() -> int:
    """Run the steps of the chosen parts."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    add = parser.add_argument
    add("parts", nargs="+", choices=PARTS)
    add("--shell", type=Path, required=True)
    add("--tests", type=Path, required=True, help="the engine's test executable")
    add("--output", type=Path, default=Path("gpu.json"))
    add("--device", default="cuda:0")
    add("--size", choices=["full", "tiny"], default="full", help="of the generated weights")
    add("--task", choices=["classifier", "regressor"], default="classifier", help="for speed")
    add("--rows", type=int, nargs="+", default=[1000, 10_000])
    add("--test-rows", type=int, nargs="+", default=list(PREDICT_TARGETS))
    add("--threads", type=int, default=os.cpu_count())
    add("--reference", action="append", help="settings for reference.py time; no search then")
    add("--no-reference", action="store_true", help="time our side alone, for tuning")
    args = parser.parse_args()
    shell.SHELL = args.shell

    fixtures = shell.ROOT / "engine" / "fixtures" / "cases"
    parts: dict[str, dict[str, Step]] = {
        "kernels": {
            "operations": lambda args: engine_tests(args, fixtures, "ops::gpu"),
            "network": lambda args: engine_tests(args, fixtures, "gpu", "--skip", "ops::gpu"),
        },
        "sql": {"sql": check_sql},
        "accuracy": {
            f"accuracy {task}": partial(check_accuracy, task=task)
            for task in ("classifier", "regressor")
        },
        "speed": {f"speed {rows}": partial(check_speed, rows=rows) for rows in args.rows},
    }
    steps: dict[str, Step] = {"hardware": describe_cards}
    for part in args.parts:
        steps |= parts[part]
    report: Json = {}
    for name, step in steps.items():
        try:
            report[name] = step(args)
        except Exception:
            # Time on a card is short, so the other steps still run.
            report[name] = {"passed": False, "error": traceback.format_exc()}
        args.output.write_text(json.dumps(report, indent=1) + "\n")
        print(name, json.dumps({k: v for k, v in report[name].items() if k != "reference_reports"}))
    return int(not all(result["passed"] for result in report.values()))


if __name__ == "__main__":
    sys.exit(main())
