#!/usr/bin/env python3
"""Fit long and wide tables through the shell with default options, and report time and peak memory.

It generates a table of 1,000,000 x 200 and one of 200 x 20,000. Given a suite of wide tables, laid
out as tools/score.py describes, it also scores those beside their baselines.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import shell

sys.path.insert(0, str(shell.ROOT / "tools"))
import score  # noqa: E402

GENERATED = [(1_000_000, 200), (200, 20_000)]
TEST_ROWS = 500
ROWS_AT_ONCE = 20_000


def generate(path: Path, rows: int, features: int, seed: int) -> float:
    """Write a table in which ten features decide a label, and return the best possible error."""
    rng, step = np.random.default_rng(seed), features // 10
    names = [f"x{at}" for at in range(features)]
    schema = pa.schema([*((name, pa.float32()) for name in names), ("target", pa.string())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, ROWS_AT_ONCE):
            x = rng.standard_normal((features, min(ROWS_AT_ONCE, rows - start)), dtype=np.float32)
            signal = x[::step]
            logit = (
                2 * signal[0]
                + np.abs(signal[1])
                - 0.8
                + signal[2] * signal[3]
                + signal[4:].sum(axis=0) / 2
            )
            label = logit + rng.logistic(size=len(logit)) > 0
            writer.write_batch(pa.record_batch([*x, np.where(label, "yes", "no")], schema=schema))
    return score.error("binary", label.astype(int), np.column_stack([-logit, logit]))


def split(table: Path, fold: int, folder: Path) -> None:
    """Write a held-out fold as test.parquet, and the others as train.parquet."""
    rows, held = pq.read_table(table), pc.field("fold") == fold
    for part, chosen in (("train", ~held), ("test", held)):
        pq.write_table(rows.filter(chosen).drop_columns("fold"), folder / f"{part}.parquet")


def fit_and_predict(folder: Path, predictions: Path, threads: int) -> str:
    """Fit on the folder's train.parquet, predict its test.parquet, and describe the cost."""
    # Tables go by name, since DataFusion plans `SELECT *` in time quadratic in the columns.
    statements = [
        "SET datafusion.execution.target_partitions = 1",
        *(
            f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET"
            f" LOCATION {shell.quoted(folder / f'{name}.parquet')}"
            for name in ("train", "test")
        ),
        "SELECT * FROM tabpfn_fit('m', train, target => 'target')",
        "COPY (SELECT target, probabilities FROM tabpfn_predict('m', test, probabilities => true))"
        f" TO {shell.quoted(predictions)}",
    ]
    run = shell.run(statements, threads)
    (fit, predict), cpu = run.seconds[-2:], run.cpu_seconds
    return f"fit {fit:.1f} s, predict {predict:.1f} s, CPU {cpu:.1f} s, peak {run.peak_mib:.0f} MiB"


def run_generated(rows: int, features: int, folder: Path, threads: int, writer: Executor) -> None:
    """Print the cost and the error for one generated table."""
    writer.submit(generate, folder / "train.parquet", rows, features, 0).result()
    best = writer.submit(generate, folder / "test.parquet", TEST_ROWS, features, 1).result()
    cost = fit_and_predict(folder, folder / "answers.parquet", threads)
    target = pd.read_parquet(folder / "test.parquet", columns=["target"])["target"]
    truth, labels = score.encode_target("binary", target)
    error = score.error(
        "binary", truth, score.read_predictions(folder / "answers.parquet", target, labels)
    )
    print(f"{rows:,} x {features:,}: {cost}; 1 - AUC {error:.3f}, at best {best:.3f}", flush=True)


def run_suite(suite: Path, folder: Path, threads: int, writer: Executor) -> None:
    """Print the cost of each held-out fold, then the scores."""
    for name, rows in pd.read_csv(suite / "index.csv")[["name", "rows"]].to_numpy():
        for fold in score.held_out_folds(rows):
            writer.submit(split, suite / f"{name}.parquet", fold, folder).result()
            cost = fit_and_predict(folder, folder / f"{name}.{fold}.parquet", threads)
            print(f"{name}, fold {fold}: {cost}", flush=True)
    subprocess.check_call([sys.executable, score.__file__, folder, "--data", suite])


def main() -> None:
    """Run the suite, if any, and the generated tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", type=Path, nargs="?", help="wide classification tables, with index.csv"
    )
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    # Another process writes the tables, since Linux counts this one's peak into the shell's.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        if args.suite:
            run_suite(args.suite, Path(folder), args.threads, writer)
        for rows, features in GENERATED:
            run_generated(rows, features, Path(folder), args.threads, writer)


if __name__ == "__main__":
    main()
