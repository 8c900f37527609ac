#!/usr/bin/env python3
"""Estimate treatment effects through the shell, and score them beside stored baselines.

The folder holds hillstrom.parquet, ihdp.parquet and baselines.csv. Each table has features,
`treatment`, `target` and `fold`; ihdp also has `replication` and `true_effect`. Every fold of
hillstrom is held out in turn, and fold 0 of each replication of ihdp.

With --choose, it compares the learners without any of those held-out rows.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shell

NOT_FEATURES = ["replication", "true_effect", "fold"]
Split = tuple[Any, Any]  # the training rows, and those held out


def qini(effect: Any, treated: Any, outcome: Any) -> float:
    """Return the area between the Qini curve and random targeting, per 1,000 rows."""
    gain = np.where(treated, outcome / treated.sum(), -outcome / (~treated).sum())
    below = (pd.Series(effect).rank().to_numpy() - 0.5) / len(effect)
    return float(1000 * (gain * (below - 0.5)).sum())


def score(rows: Any) -> float:
    """Return the root PEHE where the true effects are known, else the Qini score."""
    # The mean below would skip a missing answer.
    if rows.effect.isna().any():
        raise ValueError("some rows have no effect")
    if "true_effect" in rows:
        return float(np.sqrt(np.mean((rows.effect - rows.true_effect) ** 2)))
    return qini(rows.effect.to_numpy(), rows.treatment.to_numpy() == 1, rows.target.to_numpy())


def hold_out(table: Any, fold: int) -> Split:
    return table[table.fold != fold], table[table.fold == fold]


def simulated(binary: bool, treated_share: float) -> Iterator[Split]:
    """Yield randomised trials whose effects are absent, constant, linear and a step."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1300, 6))
        change = [0 * x[:, 0], 0.5 + 0 * x[:, 0], 0.4 + 0.4 * x[:, 1], 1.0 * (x[:, 2] > 0)][seed]
        base = x[:, 0] + 0.5 * np.abs(x[:, 1]) + 0.5 * x[:, 3] * x[:, 4] - 1.5
        low, high = (1 / (1 + np.exp(-mean)) if binary else mean for mean in (base, base + change))
        treated = rng.random(len(x)) < treated_share
        mean = np.where(treated, high, low)
        target = rng.random(len(x)) < mean if binary else mean + rng.normal(size=len(x))
        table = pd.DataFrame(x).add_prefix("x")
        table = table.assign(treatment=treated, target=target, true_effect=high - low)
        yield table[:1000], table[1000:]


def measure(split: Split, learner: str, args: argparse.Namespace) -> tuple[float, float]:
    """Fit on one part of a split, and return the other's score and the CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        train, test, answers = (Path(folder, f"{name}.parquet") for name in ("a", "b", "c"))
        split[0].drop(columns=NOT_FEATURES, errors="ignore").to_parquet(train, index=False)
        split[1].to_parquet(test, index=False)
        tables = ", ".join(f"(SELECT * FROM {shell.quoted(path)})" for path in (train, test))
        options = (
            f"target => 'target', treatment => 'treatment', weights => {shell.quoted(args.weights)}"
        )
        if learner != "default":
            options += f", learner => '{learner}'"
        query = f"SELECT * FROM tabpfn_uplift({tables}, {options})"
        run = shell.run([f"COPY ({query}) TO {shell.quoted(answers)}"], args.threads)
        return score(pd.read_parquet(answers)), run.cpu_seconds


def report(method: str, values: list[float], cpu_seconds: float) -> None:
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    print(
        f"  {method:21} mean {np.mean(values):6.3f} ± {error:5.3f}  median {np.median(values):6.3f}"
        f"  {cpu_seconds:6.1f} CPU s  {' '.join(f'{value:.3g}' for value in values)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--choose", action="store_true")
    parser.add_argument("--learners", nargs="+", choices=["t", "s", "x"], help="else the default")
    parser.add_argument("--weights", default="builtin")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    hillstrom, ihdp = (pd.read_parquet(args.folder / f"{n}.parquet") for n in ("hillstrom", "ihdp"))
    replications = [hold_out(table, 0) for _, table in ihdp.groupby("replication")]
    sets = {
        "ihdp": replications,
        "hillstrom": [hold_out(hillstrom, fold) for fold in range(5)],
    }
    if args.choose:
        sets = {"training rows of ihdp": [hold_out(train, 1) for train, _ in replications]} | {
            f"simulated {name}, {share:.0%} treated": list(simulated(name == "flags", share))
            for name in ("flags", "amounts")
            for share in (0.5, 0.15)
        }
    baselines = pd.read_csv(args.folder / "baselines.csv")
    scores: dict[str, list[float]] = {}
    for name, splits in sets.items():
        print(f"{name}: {'root PEHE' if 'true_effect' in splits[0][1] else 'Qini'}")
        for row in baselines[baselines.name == name].to_dict("records"):
            report(row["method"], [float(x) for x in row["values"].split()], row["cpu_seconds"])
        for learner in args.learners or (["t", "s", "x"] if args.choose else ["default"]):
            found, seconds = zip(*(measure(split, learner, args) for split in splits))
            report(f"tabpfn_uplift {learner}", list(found), sum(seconds))
            scores.setdefault(learner, []).extend(found)
    for learner, values in scores.items() if args.choose else []:
        print(
            f"{learner}: geometric mean {np.exp(np.log(values).mean()):.3f} of {len(values)} trials"
        )


if __name__ == "__main__":
    main()
