#!/usr/bin/env python3
"""Compare tabpfn_flatten's features with fastdfs's: their values, or their worth to one LightGBM.

The learner is never tuned. It is fitted on train and val and scored on test, with no row after the
test cutoff in sight, and it also gets the calendar of each row's time. Run this in the environment
that relational_dfs.py describes. fastdfs's features are kept in the folder that --cache names.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import relational_dfs
from relational_data import SPLITS, Task, metric, parse
from relational_dfs import DAY_NANOS, read

import shell

ROUNDS, SEEDS, DRAWS = 300, 3, 300
LEARNER = dict(
    learning_rate=0.04,
    num_leaves=15,
    min_data_in_leaf=30,
    feature_fraction=0.5,
    bagging_fraction=0.8,
    bagging_freq=1,
    max_bin=63,
    num_threads=1,
    deterministic=True,
    force_col_wise=True,
    verbose=-1,
)


def ours(task: Task, options: str, until: str | None = None) -> Any:
    """Return the flat table of all three splits, without labels."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "flat.parquet")
        copy = f"COPY (SELECT * FROM {task.flattened(options)}) TO {shell.quoted(file)}"
        shell.run([*task.declarations(until), copy], 1)
        return read(file).drop(columns=task.target)


def theirs(task: Task, depth: int, cache: Path) -> Any:
    """Return fastdfs's flat table."""
    # Databases share the names of tasks, such as RelBench's user-churn.
    file = cache / f"{task.root.resolve().name}.{task.name}.{depth}.parquet"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        relational_dfs.flatten(task, depth).to_parquet(file, index=False)
    return read(file)


def predictions(task: Task, flat: Any) -> Any:
    """Return the predictions for the test rows, once for each seed."""
    rows = pd.concat([read(task.file(s)).assign(split=s) for s in SPLITS], ignore_index=True)
    keys, fit = [task.key, task.time], (rows["split"] != "test").to_numpy()
    features = rows[keys].merge(flat, on=keys, how="left", validate="1:1").drop(columns=keys)
    when = rows[task.time]
    for part in ("year", "month", "day", "dayofweek"):
        features[f"cutoff.{part}"] = getattr(when.dt, part)
    features["cutoff.days"] = when.astype("int64") / DAY_NANOS
    matrix, categorical = np.empty(features.shape, dtype=np.float32), []
    for at, (_, column) in enumerate(features.items()):
        if not pd.api.types.is_numeric_dtype(column):
            column = column.astype(object).astype("string")
            levels = sorted(column[fit].dropna().unique())
            column = column.map({level: code for code, level in enumerate(levels)})
            categorical.append(at)
        matrix[:, at] = column.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
    label, answers = rows[task.target].to_numpy(float), []
    for seed in range(SEEDS):
        data = lightgbm.Dataset(matrix[fit], label[fit], categorical_feature=categorical)
        objective = "binary" if task.binary else "regression_l1"
        model = lightgbm.train(dict(LEARNER, objective=objective, seed=seed), data, ROUNDS)
        answers.append(model.predict(matrix[~fit], num_threads=1))
    return np.array(answers)


def compare(task: Task, flat: Any, reference: Any) -> str:
    """Return both scores, and a 95% interval of their difference by resampling the entities."""
    test, rng = read(task.file("test")), np.random.default_rng(0)
    truth, entities = test[task.target].to_numpy(float), [*test.groupby(task.key).indices.values()]
    both = [predictions(task, features) for features in (flat, reference)]

    def scores(rows: Any) -> Any:
        each = [[metric(task, truth[rows], seed[rows]) for seed in side] for side in both]
        return np.mean(each, axis=1)

    draws = rng.integers(len(entities), size=(DRAWS, len(entities)))
    drawn = np.array([scores(np.concatenate([entities[at] for at in draw])) for draw in draws])
    low, high = np.quantile(drawn[:, 0] - drawn[:, 1], [0.025, 0.975])
    mine, other = scores(slice(None))
    return (
        f"{mine:.3f} ({flat.shape[1] - 2} features), fastdfs {other:.3f} "
        f"({reference.shape[1] - 2}), difference {low:+.2f} to {high:+.2f}"
    )


def our_name(name: str, task: Task) -> str:
    """Return tabpfn_flatten's name for a feature of fastdfs."""
    name = re.sub(r"\b[A-Z]+(?=\()", lambda found: found[0].lower(), name.split("__", 1)[1])
    name = name.removeprefix(f"{task.entity}.") if "(" in name else name
    return f"days_since({name.replace('_epochtime', '')})" if "_epochtime" in name else name


def parity(task: Task, classic: Any, reference: Any) -> bool:
    """Print how far the classic features are from fastdfs's, and return whether they agree."""
    keys = [task.key, task.time]
    classic, agreed = reference[keys].merge(classic, on=keys, how="left", validate="1:1"), 0
    for name in reference.columns.drop(keys):
        mine = our_name(name, task)
        if mine not in classic:
            print(f"  missing: {mine}")
            continue
        got, expected = (
            column.astype("Float64").to_numpy(float, na_value=np.nan)
            for column in (classic[mine], reference[name])
        )
        # fastdfs rounds each value to 32 bits, and so each instant to about two minutes.
        size = 2**31 / 86_400 if "_epochtime" in name else np.nanmax(np.abs(expected), initial=0)
        close = np.isclose(got, expected, rtol=0, atol=size * 2**-22, equal_nan=True)
        agreed += close.all()
        if not close.all():
            row = np.flatnonzero(~close)[0]
            print(f"  {mine}: {(~close).sum()} rows differ, as {got[row]} from {expected[row]}")
    total = reference.shape[1] - len(keys)
    print(f"{task.name}: {agreed} of {total} features agree in all {len(reference)} rows")
    return bool(0 < agreed == total)


def main() -> int:
    """Print a line for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--parity", action="store_true", help="compare the classic values instead")
    parser.add_argument("--cache", type=Path, default=shell.ROOT / "target" / "fastdfs")
    args, tasks = parse(parser)
    agreed, depth = True, f"depth => {args.depth}"
    for task in tasks:
        cutoff = task.cutoffs["test"]
        if args.parity:
            classic = ours(task, f"{depth}, primitives => 'classic'", until=cutoff)
            agreed &= parity(task, classic, theirs(task, args.depth, args.cache))
            continue
        flat = ours(task, f"{depth}, as_of => {shell.quoted(cutoff)}")
        line = compare(task, flat, theirs(task, args.depth, args.cache))
        print(f"{task.name}, {'AUROC' if task.binary else 'MAE'}: {line}", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
