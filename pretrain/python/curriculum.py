"""The shapes of batches: tables grow as training goes on, and each batch costs about the same."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

from generator import Request


@dataclass
class Budget:
    """The cost of a batch in cells, the most tasks in it, and the largest tables at the end."""

    cells: int
    tasks: int
    context: int
    features: int
    classes: int


# On a GPU a batch is sized to take about as long as Python needs to launch its kernels.
BUDGETS = {
    "cpu": Budget(cells=14_000, tasks=8, context=1_024, features=64, classes=32),
    "cuda": Budget(cells=900_000, tasks=128, context=5_120, features=200, classes=160),
}
# The share of the schedule after which tables have their full size.
GROWN = 0.75


def request(rng: random.Random, budget: Budget, progress: float, regression: bool) -> Request:
    """Return a batch for this point of the schedule, from 0 to 1."""

    def between(low: float, high: float, share: float) -> float:
        return low * (high / low) ** share

    def limit(first: int, last: int) -> float:
        return between(min(first, last), last, min(1, progress / GROWN))

    if rng.random() < 0.06:
        context = int(between(8, 96, rng.random()))
    else:
        context = 8 * int(between(limit(64, 128), limit(512, budget.context), rng.random()) / 8)
    held_out = 8 * math.ceil(min(context * rng.uniform(0.2, 0.5), 1024) / 8)
    rows = context + held_out

    # What a row costs in the in-context stage, in cells.
    row_cost = 16 + context / 400
    widest = max(4, min(limit(32, budget.features), budget.cells / (2 * rows) - row_cost))
    if rng.random() < 0.04:
        features = rng.randint(1, 2)
    else:
        features = round(between(2.5, widest, rng.triangular(0, 1.05, 0.4)))
        features = min(features, budget.features)
    cost = rows * (features * (1 + features / 400) + row_cost)
    count = max(1, min(round(budget.cells / cost), budget.tasks))

    most = min(limit(16, budget.classes), context / 4, 4 + 4 * features)

    def classes() -> int:
        low, high = rng.choices([(2, 3), (3, 11), (11, most + 1)], [48, 36, 16])[0]
        return max(2, int(min(between(low, high, rng.random()), most)))

    tasks = [(rng.getrandbits(63), 0 if regression else classes()) for _ in range(count)]
    return Request(rows, context, features, tasks)
