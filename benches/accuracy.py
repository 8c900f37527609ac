#!/usr/bin/env python3
"""Predict a suite of tables through the shell with default options, and score the result.

tools/score.py describes the suite's layout and the protocol.
"""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import shell

sys.path.insert(0, str(shell.ROOT / "tools"))
from score import held_out_folds  # noqa: E402


def predict(table: Path, fold: int, regression: bool, output: Path) -> str:
    """Return the statement that predicts one held-out fold from the others."""
    train, test = (
        f"(SELECT * EXCLUDE (fold) FROM {shell.quoted(table)} WHERE fold {side} {fold})"
        for side in ("<>", "=")
    )
    answer, option = (
        ("prediction", "") if regression else ("probabilities", ", probabilities => true")
    )
    query = (
        f"SELECT target, {answer} FROM tabpfn_predict({train}, {test}, target => 'target'{option})"
    )
    return f"COPY ({query}) TO {shell.quoted(output)}"


def main() -> int:
    """Write one file for each table and fold, then run the scorer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder with index.csv and baselines.csv")
    parser.add_argument("output", type=Path, help="a folder for the predictions")
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--text-encoder", default="none", help="a folder or a name on Hugging Face")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--under", type=int, help="only the tables with fewer rows than this")
    args = parser.parse_args()

    # One partition keeps the rows in the order that the scorer expects.
    settings = [
        "SET datafusion.execution.target_partitions = 1",
        f"SET tabpfn.weights = {shell.quoted(args.weights)}",
        f"SET tabpfn.text_encoder = {shell.quoted(args.text_encoder)}",
    ]
    for entry in csv.DictReader((args.suite / "index.csv").read_text().splitlines()):
        name, rows, regression = entry["name"], int(entry["rows"]), entry["task"] == "regression"
        if args.under is None or rows < args.under:
            table, folds = args.suite / f"{name}.parquet", held_out_folds(rows)
            statements = [
                predict(table, fold, regression, args.output / f"{name}.{fold}.parquet")
                for fold in folds
            ]
            seconds = sum(shell.run(settings + statements, args.threads).seconds)
            print(f"{name}: {seconds / len(folds):.2f} s a fold", flush=True)
    scorer = [sys.executable, shell.ROOT / "tools" / "score.py", args.output, "--data", args.suite]
    return subprocess.call([*map(str, scorer), *(["--partial"] if args.under else [])])


if __name__ == "__main__":
    sys.exit(main())
