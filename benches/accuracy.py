#!/usr/bin/env python3
"""Predict a suite of tables through the shell with default options, and score the result.

tools/score.py describes the suite's layout and the protocol.
"""

from __future__ import annotations

import argparse
import csv
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd

import shell

sys.path.insert(0, str(shell.ROOT / "tools"))
from score import held_out_folds  # noqa: E402


def predict(table: Path, fold: int, regression: bool, options: list[str], output: Path) -> str:
    """Return the statement that predicts one held-out fold from the others."""
    train, test = (
        f"(SELECT * EXCLUDE (fold) FROM {shell.quoted(table)} WHERE fold {side} {fold})"
        for side in ("<>", "=")
    )
    answer, option = (
        ("prediction, q10, q90", ", quantiles => [0.1, 0.9]")
        if regression
        else ("probabilities", ", probabilities => true")
    )
    option += "".join(f", {other}" for other in options)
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
    parser.add_argument("--option", action="append", default=[], help="such as 'estimators => 8'")
    parser.add_argument("--text-encoder", default="none", help="a folder or a name on Hugging Face")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--under", type=int, help="only the tables with fewer rows than this")
    parser.add_argument("--chart", type=Path, help="draws the ratios to CatBoost in this .svg file")
    args = parser.parse_args()

    # One partition keeps the rows in the order that the scorer expects.
    settings = [
        "SET datafusion.execution.target_partitions = 1",
        f"SET tabpfn.weights = {shell.quoted(args.weights)}",
        f"SET tabpfn.text_encoder = {shell.quoted(args.text_encoder)}",
    ]
    covered = []
    for entry in csv.DictReader((args.suite / "index.csv").read_text().splitlines()):
        name, rows, regression = entry["name"], int(entry["rows"]), entry["task"] == "regression"
        if args.under is None or rows < args.under:
            table, folds = args.suite / f"{name}.parquet", held_out_folds(rows)
            statements = [
                predict(
                    table, fold, regression, args.option, args.output / f"{name}.{fold}.parquet"
                )
                for fold in folds
            ]
            seconds = sum(shell.run(settings + statements, args.threads).seconds)
            print(f"{name}: {seconds / len(folds):.2f} s a fold", flush=True)
            if regression:
                held = pd.concat(
                    pd.read_parquet(args.output / f"{name}.{k}.parquet") for k in folds
                )
                covered.append(held["target"].between(held["q10"], held["q90"]).mean())
    if covered:
        spread = f"{min(covered):.0%} to {max(covered):.0%}"
        print(f"from q10 to q90: {statistics.mean(covered):.1%} of the rows ({spread})", flush=True)

    report = args.output / "scores.json"
    scorer = [sys.executable, shell.ROOT / "tools" / "score.py", args.output, "--data", args.suite]
    scorer += ["--json", report, *(["--partial"] if args.under else [])]
    status = subprocess.call(list(map(str, scorer)))
    if args.chart and status == 0:
        import chart

        tables = json.loads(report.read_text())["tables"]
        ratios = {t["name"]: (t["error"] + t["pad"]) / (t["catboost"] + t["pad"]) for t in tables}
        label = "Error of the built-in model, as a multiple of default CatBoost's"
        ranked = dict(sorted(ratios.items(), key=lambda item: item[1]))
        chart.ratios(ranked, label, args.chart, higher_is_better=False)
    return status


if __name__ == "__main__":
    sys.exit(main())
