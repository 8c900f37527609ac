#!/usr/bin/env python3
"""Score a folder of predictions against a suite's measured baselines.

    score.py PREDICTIONS --data DIR [--partial] [--json FILE]

Needs numpy, pandas and pyarrow. A suite is a folder with index.csv, NAME.parquet (features,
`target`, `fold`) and baselines.csv. Tables under 5,000 rows hold out folds 0, 1 and 2 in turn,
the others fold 0 only; training uses all other folds.

Layout of PREDICTIONS: one file NAME.FOLD.parquet per table and held-out fold, one row per
held-out row, in the order those rows have in NAME.parquet. Columns:

  target         copied from the held-out rows, to check their order, which a parallel query can
                 change silently.
  prediction     for regression, a number.
  probabilities  for classification, a map from label to probability.

Other columns are ignored. benches/accuracy.py writes this layout.

Errors, averaged over the held-out folds: 1 - AUC (binary), log loss with probabilities floored
at 1e-6 (multiclass), RMSE (regression).

Summary, against each baseline and against `best` (each table's lowest baseline error, chosen
with hindsight): the share of tables won, a tie counting half, and the geometric mean of

    (error + pad) / (baseline error + pad), clipped to [0.2, 5].

Below 1 is better. The pad keeps near-zero errors from dominating: 0.005 for 1 - AUC, 0.01 for
log loss, 1% of the target's standard deviation for RMSE. Win rates use the unpadded errors.

Exit status 1 on a malformed or missing file. With --partial, missing files are skipped and each
table is compared with the baselines on the folds that are present.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

METRICS = {"binary": "1-auc", "multiclass": "log_loss", "regression": "rmse"}
PROBABILITY_FLOOR = 1e-6
RATIO_LIMITS = (0.2, 5.0)


def held_out_folds(rows: int) -> list[int]:
    """The folds that the protocol holds out for a table of this size."""
    return [0, 1, 2] if rows < 5000 else [0]


def error(task: str, truth: np.ndarray, predicted: np.ndarray) -> float:
    """The task's error. For classification `truth` indexes the columns of `predicted`."""
    if task == "regression":
        return float(np.sqrt(np.mean((truth - predicted) ** 2)))
    if task == "binary":
        positive = truth == 1
        ranks = pd.Series(predicted[:, 1]).rank().to_numpy()
        n = int(positive.sum())
        return float(1 - (ranks[positive].sum() - n * (n + 1) / 2) / (n * (len(truth) - n)))
    chosen = predicted[np.arange(len(truth)), truth] / predicted.sum(axis=1)
    return float(-np.log(np.maximum(chosen, PROBABILITY_FLOOR)).mean())


def encode_target(task: str, target: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The target as numbers, and the sorted labels (none for regression)."""
    if task == "regression":
        return target.to_numpy(dtype=float), []
    labels, codes = np.unique(target.to_numpy(dtype=str), return_inverse=True)
    return codes, labels.tolist()


def read_probabilities(table: pa.Table, labels: list[str]) -> np.ndarray:
    """A rows-by-labels matrix from the map of each row."""
    column = table["probabilities"]
    if not pa.types.is_map(column.type) or column.null_count:
        raise ValueError("`probabilities` needs a map in each row")
    maps = [dict(row) for row in column.to_pylist()]
    if unknown := set().union(*maps) - set(labels):
        raise ValueError(f"unknown labels {sorted(unknown)[:5]}")
    return np.array([[row.get(label, 0.0) for label in labels] for row in maps], dtype=float)


def read_predictions(path: Path, target: pd.Series, labels: list[str]) -> np.ndarray:
    """Read and check one prediction file; `target` is that of the held-out rows."""
    table = pq.read_table(path)
    for name in ("target", "probabilities" if labels else "prediction"):
        if name not in table.column_names:
            raise ValueError(f"needs the column `{name}`")
    if table.num_rows != len(target):
        raise ValueError(f"{table.num_rows} rows, expected {len(target)}")
    if table["target"].to_pylist() != target.tolist():
        raise ValueError("`target` differs from the held-out rows: wrong fold or row order")
    if labels:
        predicted = read_probabilities(table, labels)
    else:
        predicted = np.array(table["prediction"].to_pylist(), dtype=float).reshape(len(target))
    if not np.isfinite(predicted).all():
        raise ValueError("null, NaN or infinite predictions")
    if labels and (predicted.min() < -1e-6 or np.abs(predicted.sum(axis=1) - 1).max() > 0.01):
        raise ValueError("probabilities must be non-negative and sum to 1")
    return predicted


def ratio_pad(task: str, truth: np.ndarray) -> float:
    """What is added to both errors before they are divided."""
    if task == "regression":
        return 0.01 * float(truth.std())
    return 0.005 if task == "binary" else 0.01


def compare(ours: pd.Series, theirs: pd.Series, pad: pd.Series) -> dict[str, float]:
    """Win rate and geometric-mean error ratio over the tables that have both errors."""
    known = ours.notna() & theirs.notna()
    ours, theirs, pad = ours[known], theirs[known], pad[known]
    tie = np.isclose(ours, theirs, rtol=1e-6, atol=1e-12)
    ratios = ((ours + pad) / (theirs + pad)).clip(*RATIO_LIMITS)
    return {
        "tables": int(known.sum()),
        "win_rate": float(np.where(tie, 0.5, ours < theirs).mean()),
        "error_ratio": float(np.exp(np.log(ratios).mean())),
    }


def score_suite(
    predictions: Path, data: Path, baselines: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """One row of errors per scored table, and the names of the missing files."""
    rows: list[dict[str, object]] = []
    missing: list[str] = []
    for name, task in pd.read_csv(data / "index.csv")[["name", "task"]].to_numpy():
        table = pd.read_parquet(data / f"{name}.parquet", columns=["target", "fold"])
        truth, labels = encode_target(task, table["target"])
        errors: dict[str, float] = {}
        for fold in held_out_folds(len(table)):
            path = predictions / f"{name}.{fold}.parquet"
            if not path.exists():
                missing.append(path.name)
                continue
            held = (table["fold"] == fold).to_numpy()
            try:
                predicted = read_predictions(path, table["target"][held], labels)
            except (ValueError, TypeError, OSError) as problem:
                sys.exit(f"{path.name}: {problem}")
            errors[f"error_fold{fold}"] = error(task, truth[held], predicted)
        if not errors:
            continue
        theirs = baselines[baselines["name"] == name].set_index("method")[list(errors)].mean(axis=1)
        if theirs.empty:
            sys.exit(f"{name}: no baselines for this table")
        rows.append(
            {"name": name, "task": task, "folds": len(errors), "pad": ratio_pad(task, truth)}
            | {"error": float(np.mean(list(errors.values()))), "best": theirs.min()}
            | theirs.to_dict()
        )
    return pd.DataFrame(rows), missing


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="the suite's folder")
    parser.add_argument("--partial", action="store_true", help="skip missing files")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    args = parser.parse_args()

    try:
        baselines = pd.read_csv(args.data / "baselines.csv")
        tables, missing = score_suite(args.predictions, args.data, baselines)
    except FileNotFoundError as problem:
        sys.exit(f"not found: {problem.filename or problem}")
    if tables.empty:
        sys.exit(f"no NAME.FOLD.parquet file of this suite in {args.predictions}")
    if missing and not args.partial:
        sys.exit(f"{len(missing)} files missing (first: {missing[0]}); --partial skips them")

    methods = [*(m for m in baselines["method"].unique() if m in tables), "best"]
    summary = {m: compare(tables["error"], tables[m], tables["pad"]) for m in methods}
    for task, part in tables.groupby("task"):
        summary[f"best ({task})"] = compare(part["error"], part["best"], part["pad"])

    print(tables.drop(columns="pad").to_string(index=False, float_format="{:.5g}".format))
    print(f"\n{'against':<22}{'tables':>7}{'win rate':>10}{'error ratio':>13}")
    for method, row in summary.items():
        print(f"{method:<22}{row['tables']:>7}{row['win_rate']:>10.3f}{row['error_ratio']:>13.3f}")
    if missing:
        print(f"\nPARTIAL RESULT: {len(missing)} files missing")
    if args.json:
        records = json.loads(tables.to_json(orient="records"))
        report = {"summary": summary, "tables": records, "missing": missing}
        args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
