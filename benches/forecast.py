#!/usr/bin/env python3
"""Forecast a suite of series through the shell with default options, beside stored baselines.

The suite is a folder with index.csv (name, horizon, season, covariates), baselines.csv (name,
method, mase, quantile_loss) and for each name a Parquet file of id, time, value and covariates.
The last `horizon` rows of each series are held out. Errors are divided by the series' mean
absolute change over one season, then averaged over the series.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import shell

LEVELS = np.arange(1, 10) / 10
QUANTILES = [f"q{level}" for level in range(10, 100, 10)]
ERRORS = ["mase", "quantile_loss"]


def forecast(
    past: pd.DataFrame, future: pd.DataFrame | None, horizon: int, args: argparse.Namespace
) -> tuple[pd.DataFrame, float]:
    """Return the forecast and its seconds. The shell never sees a held-out value."""
    with tempfile.TemporaryDirectory() as folder:
        data, known, output = (Path(folder, f"{name}.parquet") for name in ("a", "b", "c"))
        past.to_parquet(data, index=False)
        call = (
            f"(SELECT * FROM {shell.quoted(data)}), time => 'time', target => 'value', "
            f"series => 'id', horizon => {horizon}, quantiles => {LEVELS.tolist()}, "
            f"weights => {shell.quoted(args.weights)}"
        )
        if future is not None:
            future.drop(columns="value").to_parquet(known, index=False)
            call += f", future => (SELECT * FROM {shell.quoted(known)})"
        statement = f"COPY (SELECT * FROM tabpfn_forecast({call})) TO {shell.quoted(output)}"
        (seconds,) = shell.run([statement], args.threads).seconds
        return pd.read_parquet(output), seconds


def errors(
    past: pd.DataFrame, future: pd.DataFrame, predicted: pd.DataFrame, season: int
) -> dict[str, float]:
    """Return MASE, twice the scaled pinball loss, and the share of values from q10 to q90."""
    rows = future.merge(predicted, on=["id", "time"], validate="one_to_one")
    if not len(rows) == len(future) == len(predicted):
        raise ValueError("the forecast's times are not the held-out ones")
    # The means below would skip a missing answer.
    if rows[["prediction", *QUANTILES]].isna().any(axis=None):
        raise ValueError("the forecast has gaps")
    changes = past.groupby("id")["value"].diff(season).abs()
    scale = rows["id"].map(changes.groupby(past["id"]).mean())
    miss = rows[["value"]].to_numpy() - rows[QUANTILES].to_numpy()
    pinball = np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(axis=1)
    # Every series has equally many rows.
    return {
        "mase": ((rows["value"] - rows["prediction"]).abs() / scale).mean(),
        "quantile_loss": (2 * pinball / scale).mean(),
        "coverage": rows["value"].between(rows["q10"], rows["q90"]).mean(),
    }


def cut(table: pd.DataFrame, horizon: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the history and the held-out rows of every series."""
    held_out = table.groupby("id").cumcount(ascending=False) < horizon
    return table[~held_out], table[held_out]


def main() -> None:
    """Print each set's figures as they come, then a table for each error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shell", type=Path, default=shell.SHELL, help="another build")
    parser.add_argument(
        "--backtest",
        action="store_true",
        help="drop the held-out rows and forecast the horizon before them, to choose a design",
    )
    args = parser.parse_args()
    shell.SHELL = args.shell

    results = []
    for entry in pd.read_csv(args.suite / "index.csv", keep_default_na=False).to_dict("records"):
        name, horizon = entry["name"], entry["horizon"]
        table = pd.read_parquet(args.suite / f"{name}.parquet").sort_values(["id", "time"])
        past, future = cut(cut(table, horizon)[0] if args.backtest else table, horizon)
        runs = {"tabpfn": None} | ({"tabpfn_covariates": future} if entry["covariates"] else {})
        for method, known in runs.items():
            predicted, seconds = forecast(past, known, horizon, args)
            scores = errors(past, future, predicted, entry["season"])
            print(f"{name}, {method}: {seconds:.1f} s, {scores['coverage']:.0%} from q10 to q90")
            results.append({"name": name, "method": method} | scores)

    baselines = [] if args.backtest else [pd.read_csv(args.suite / "baselines.csv")]
    measured = pd.concat([pd.DataFrame(results), *baselines])
    for error in ERRORS:
        table = measured.pivot_table(error, index="name", columns="method", sort=False)
        table.loc["geometric mean"] = np.exp(np.log(table).mean(skipna=False))
        print(f"\n{error}\n{table.to_string(float_format='%.3f', na_rep='')}")


if __name__ == "__main__":
    main()
