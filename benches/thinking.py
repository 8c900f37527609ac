#!/usr/bin/env python3
"""Compare each level of thinking with the default, through the shell: error and time, as ratios.

tools/score.py describes the suite's layout, the errors and their ratios. A time is that of fitting
and predicting. Each table is printed when it is done, the smallest first.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import shell

sys.path.insert(0, str(shell.ROOT / "tools"))
import score  # noqa: E402

LEVELS = ["low", "high"]


def predict(fold: int, task: str, level: str | None, output: Path) -> str:
    """Return the statement that predicts one held-out fold of the table t from the others."""
    train, test = (f"(SELECT * EXCLUDE (fold) FROM t WHERE fold {s} {fold})" for s in ("<>", "="))
    options = "target => 'target'" + (f", thinking => '{level}'" if level else "")
    answer = "prediction"
    if task != "regression":
        answer, options = "probabilities", options + ", probabilities => true"
    query = f"SELECT target, {answer} FROM tabpfn_predict({train}, {test}, {options})"
    return f"COPY ({query}) TO {shell.quoted(output)}"


def measure(name: str, task: str, args: argparse.Namespace) -> dict[str, float]:
    """Return one table's error and seconds a fold by default, and each level's ratios to them."""
    path = args.suite / f"{name}.parquet"
    table = pd.read_parquet(path, columns=["target", "fold"])
    truth, labels = score.encode_target(task, table["target"])
    folds = args.folds or score.held_out_folds(len(table))
    runs = [(level, fold) for level in [None, *args.levels] for fold in folds]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder) / f"{index}.parquet" for index in range(len(runs))]
        prepare = [
            # One partition keeps the rows in the order that the scorer expects.
            "SET datafusion.execution.target_partitions = 1",
            f"SET tabpfn.weights = {shell.quoted(args.weights)}",
            f"SET tabpfn.device = {shell.quoted(args.device)}",
            f"CREATE TABLE t AS SELECT * FROM {shell.quoted(path)}",
            # Loading the weights and starting the device would count against the default.
            predict(folds[0], task, None, Path(folder) / "first.parquet"),
        ]
        timed = [predict(fold, task, level, output) for (level, fold), output in zip(runs, outputs)]
        seconds = shell.run(prepare + timed, args.threads).seconds[-len(timed) :]
        errors = []
        for (_, fold), output in zip(runs, outputs):
            held = (table["fold"] == fold).to_numpy()
            predicted = score.read_predictions(output, table["target"][held], labels)
            errors.append(score.error(task, truth[held], predicted))

    error, time = (np.reshape(each, (-1, len(folds))).mean(axis=1) for each in (errors, seconds))
    padded = error + score.ratio_pad(task, truth)
    result = {"error": error[0], "seconds": time[0]}
    for index, level in enumerate(args.levels, start=1):
        result[f"{level} error"] = np.clip(padded[index] / padded[0], *score.RATIO_LIMITS)
        result[f"{level} time"] = time[index] / time[0]
    return result


def show(name: str, cells: list[str]) -> None:
    """Print one line of the results."""
    print(f"{name:<20}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def main() -> None:
    """Measure the chosen tables, and print the geometric means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder with index.csv")
    parser.add_argument("--tables", nargs="+", help="default: all with fewer rows than --under")
    parser.add_argument("--under", type=int, default=5000)
    parser.add_argument("--folds", nargs="+", type=int, help="default: the protocol's")
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=LEVELS)
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--device", default="cpu", help="as in SET tabpfn.device")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shell", type=Path, default=shell.SHELL)
    args = parser.parse_args()
    shell.SHELL = args.shell

    index = pd.read_csv(args.suite / "index.csv", index_col="name")
    chosen = index.loc[args.tables] if args.tables else index[index["rows"] < args.under]
    ratios = [f"{level} {what}" for level in args.levels for what in ("error", "time")]
    show("", ["error", "seconds", *ratios])
    results = []
    for name, task in chosen.sort_values("rows")["task"].items():
        results.append(measure(name, task, args))
        show(name, [f"{value:.4g}" for value in results[-1].values()])
    means = np.exp(np.log(pd.DataFrame(results)[ratios]).mean())
    show("geometric mean", ["", "", *(f"{mean:.4g}" for mean in means)])


if __name__ == "__main__":
    main()
