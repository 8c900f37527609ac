#!/usr/bin/env python3
"""Hide a fifth of the cells of some tables, fill them through the shell, and score the result.

By default the tables are the ten of the suite with the fewest rows. A column's error on its hidden
cells is the RMSE for numbers and the share of wrong values for text. It is divided by the error of
filling with the mean or the mode, and a table's figure is the mean of its columns' ratios.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from pandas.api.types import is_integer_dtype, is_numeric_dtype

import shell

HIDDEN_SHARE = 0.2


def by_mean_or_mode(gaps: Any) -> Any:
    def fill(column: Any) -> Any:
        if is_numeric_dtype(column):
            return column.astype(float).fillna(column.mean())
        return column.fillna(column.mode()[0])

    return gaps.apply(fill)


def by_lightgbm(gaps: Any) -> Any:
    """Predict each column from the others as they are, as tabpfn_impute does."""
    table = gaps.apply(lambda x: x.astype(float if is_numeric_dtype(x) else "category"))
    filled = table.copy()
    for name, column in table.items():
        others, known = table.drop(columns=name), column.notna()
        model = (LGBMRegressor if is_numeric_dtype(column) else LGBMClassifier)(
            n_jobs=1, verbose=-1
        )
        filled.loc[~known, name] = model.fit(others[known], column[known]).predict(others[~known])
    return filled


def by_tabpfn(gaps: Any, args: argparse.Namespace) -> tuple[Any, float]:
    """Also return the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        given, filled = Path(folder, "given.parquet"), Path(folder, "filled.parquet")
        gaps.assign(row=range(len(gaps))).to_parquet(given, index=False)
        options = f"exclude => ['row'], weights => {shell.quoted(args.weights)}"
        query = f"SELECT * FROM tabpfn_impute((SELECT * FROM {shell.quoted(given)}), {options})"
        run = shell.run([f"COPY ({query} ORDER BY row) TO {shell.quoted(filled)}"], args.threads)
        return pd.read_parquet(filled), sum(run.seconds)


def errors(truth: Any, hidden: Any, filled: Any) -> Any:
    def error(column: Any) -> float:
        actual, guess = column[hidden[column.name]], filled[column.name][hidden[column.name]]
        assert guess.notna().all(), f"{column.name} was not filled"
        if is_numeric_dtype(column):
            return float(np.sqrt(np.mean((actual.astype(float) - guess.astype(float)) ** 2)))
        return float(np.mean(actual.to_numpy() != guess.to_numpy()))

    return truth.apply(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder with index.csv and NAME.parquet")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    ratios = []
    print(f"{'table':20} {'rows':>5} {'columns':>7} {'ours':>6} {'LightGBM':>8} {'seconds':>7}")
    for name in args.tables or pd.read_csv(args.suite / "index.csv").nsmallest(10, "rows").name:
        truth = pd.read_parquet(args.suite / f"{name}.parquet").drop(columns="fold")
        truth = truth.apply(lambda x: x.astype("Int64") if is_integer_dtype(x) else x)
        hidden = truth.notna() & (np.random.default_rng(0).random(truth.shape) < HIDDEN_SHARE)
        gaps = truth.mask(hidden)
        ours, seconds = by_tabpfn(gaps, args)
        baseline = errors(truth, hidden, by_mean_or_mode(gaps))
        # A column that the mode gets wholly right has no ratio.
        ratio, peer = (
            (errors(truth, hidden, filled) / baseline)[baseline > 0].mean()
            for filled in (ours, by_lightgbm(gaps))
        )
        ratios.append((ratio, peer))
        rows, columns = truth.shape
        print(f"{name:20} {rows:5} {columns:7} {ratio:6.3f} {peer:8.3f} {seconds:7.1f}", flush=True)
    means = {"geometric mean": np.exp(np.log(ratios).mean(0)), "mean": np.mean(ratios, 0)}
    for name, (ratio, peer) in means.items():
        print(f"{name:34} {ratio:6.3f} {peer:8.3f}")


if __name__ == "__main__":
    main()
