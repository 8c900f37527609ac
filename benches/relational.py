#!/usr/bin/env python3
"""Predict relational tasks through the shell, and print RelBench's metrics: AUROC or MAE.

As in RelBench, the model is fitted on train and val, and no row after the test cutoff is in sight.
Regression predicts the median. relational_data.py describes the two layouts. Needs pyarrow and
scikit-learn.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from relational_data import SPLITS, Task, identifier, metric, parse

import shell
from shell import quoted


def statements(task: Task, split: str, options: str, output: Path) -> list[str]:
    """Return the statements that fit on the earlier splits and predict this one."""
    train = task.rows(SPLITS[: SPLITS.index(split)])
    kind = "task => 'classification', positive => 1" if task.binary else "task => 'regression'"
    cutoff = f"as_of => {quoted(task.cutoffs[split])}"
    answer, point = ("probability", "") if task.binary else ("prediction", ", point => 'median'")
    predicted = f"tabpfn_predict('m', (SELECT * FROM {quoted(task.file(split))}){point})"
    query = f"SELECT {identifier(task.target)} AS truth, {answer} AS answer FROM {predicted}"
    return [
        *task.declarations(),
        f"SELECT * FROM tabpfn_fit('m', {train}, {task.options()}, {kind}, {cutoff}, {options})",
        f"COPY ({query}) TO {quoted(output)}",
    ]


def main() -> None:
    """Print a line for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--split", choices=SPLITS[1:], default="test", help="the split to score")
    parser.add_argument("--options", help="more options of tabpfn_fit, such as 'depth => 3'")
    parser.add_argument("--threads", type=int, default=2)
    args, tasks = parse(parser)
    options = ", ".join(filter(None, [f"weights => {quoted(args.weights)}", args.options]))
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "predictions.parquet")
            run = shell.run(statements(task, args.split, options, output), args.threads)
            rows = pq.read_table(output)
        value = metric(task, rows["truth"].to_numpy(), rows["answer"].to_numpy())
        print(
            f"{task.name}: {'AUROC' if task.binary else 'MAE'} {value:.3f} on {len(rows)} rows, "
            f"{sum(run.seconds):.1f} s, {run.peak_mib:.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
