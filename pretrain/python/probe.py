#!/usr/bin/env python3
"""Show how learnable the prior's tasks are to a linear model, a small forest and given weights.

Skill is 1 less the squared error over that of a constant, of the target or of class probabilities.
"""

from __future__ import annotations

import argparse
import random
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from generator import GENERATOR, Generator, Request
from networks import SHIPPED, Networks
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

ROWS, CONTEXT = 600, 400


def skills(task: NDArray[np.float32], classes: int, networks: Networks) -> dict[str, float]:
    """Return each learner's skill, from -1 to 1, on a prepared task."""
    x, y = task[:-1].T, task[-1]
    truth = np.eye(classes)[y.astype(int)] if classes else y
    filled = pd.DataFrame(x).pipe(lambda x: (x - x[:CONTEXT].mean()) / x[:CONTEXT].std()).fillna(0)
    learners = {
        "linear": RidgeCV((1, 10, 100, 1000)),
        "forest": ExtraTreesRegressor(24, max_features=0.5, random_state=0),
    }
    answers = {
        name: learner.fit(filled[:CONTEXT], truth[:CONTEXT]).predict(filled[CONTEXT:])
        for name, learner in learners.items()
    }
    network = networks.modules["classification" if classes else "regression"]
    with torch.no_grad():
        logits = network(torch.tensor(x)[:, None], torch.tensor(y[:CONTEXT])[:, None])[:, 0]
    borders = network.regression_borders
    centres = (borders[1:] + borders[:-1]) / 2
    answer = logits[:, :classes].softmax(1) if classes else logits.softmax(1) @ centres
    answers["weights"] = answer.numpy()
    constant = np.square(truth[CONTEXT:] - truth[:CONTEXT].mean(0)).sum() + 1e-9
    return {
        name: max(-1, 1 - np.square(truth[CONTEXT:] - answer).sum() / constant)
        for name, answer in answers.items()
    }


def shape(rng: random.Random) -> tuple[int, int]:
    """Return the features and the classes of a task."""
    classes = rng.choice([0, 0, 0, 2, 2, 5, 30])
    least = 8 if classes == 30 else 3
    return round(least * (60 / least) ** rng.random()), classes


def report(table: pd.DataFrame, groupings: list[str]) -> None:
    """Print the spread of the best skill, and the mean skills by group."""
    learners = ["linear", "forest", "weights"]
    table["best"] = table[learners].max(axis=1)
    spread = table["best"].quantile([0.05, 0.25, 0.5, 0.75, 0.95]).round(2).tolist()
    print(f"best skill at 5, 25, 50, 75 and 95%: {spread}")
    print(f"under 0.05: {(table['best'] < 0.05).mean():.0%}")
    for grouping in groupings:
        groups = table.groupby(grouping, dropna=False)
        print(groups[[*learners, "best"]].mean().round(2).assign(tasks=groups.size()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=300)
    parser.add_argument("--weights", type=Path, default=SHIPPED)
    parser.add_argument("--generator", type=Path, default=GENERATOR)
    args = parser.parse_args()
    loaded = Networks.load(args.weights)
    generator, rng, rows = Generator(args.generator, loaded.recipe), random.Random(0), []
    for seed in range(args.tasks):
        features, classes = shape(rng)
        (task,), (kind,) = generator.draw(Request(ROWS, CONTEXT, features, [(seed, classes)]))
        rows.append(kind | {"classes": classes} | skills(task, classes, loaded))
    report(pd.DataFrame(rows), ["classes", "setting", "mechanism", "sharp"])
