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


BUDGETS = {
    "cpu": Budget(cells=14_000, tasks=8, context=1_024, features=64, classes=32),
    "cuda": Budget(cells=600_000, tasks=192, context=5_120, features=200, classes=160),
}
# The share of the schedule after which tables have their full size.
GROWN = 0.6
# From then on a few contexts are up to this many times as long, so that attention learns to scale.
LONGEST = 3


@dataclass
class Shape:
    """That of a batch. A task has up to `classes` classes, or is regression if that is 0."""

    tasks: int
    rows: int
    context: int
    features: int
    classes: int

    def request(self, rng: random.Random) -> Request:
        """Return new tasks of this shape."""

        def classes() -> int:
            low, high = rng.choices([(2, 3), (3, 11), (11, self.classes + 1)], [48, 36, 16])[0]
            return min(max(2, int(between(low, high, rng.random()))), self.classes)

        tasks = [(rng.getrandbits(63), classes()) for _ in range(self.tasks)]
        return Request(self.rows, self.context, self.features, tasks)


def between(low: float, high: float, share: float) -> float:
    """Interpolate on a log scale."""
    return low * (high / low) ** share


def shape(rng: random.Random, budget: Budget, progress: float, regression: bool) -> Shape:
    """Return a shape for this point of the schedule, from 0 to 1."""

    def limit(first: int, last: int) -> float:
        return between(min(first, last), last, min(1, progress / GROWN))

    if rng.random() < 0.07:
        context = int(between(8, 96, rng.random()))
    elif progress > GROWN and rng.random() < 0.04:
        context = 8 * int(budget.context * between(1, LONGEST, rng.random()) / 8)
    else:
        context = 8 * int(between(limit(64, 128), limit(512, budget.context), rng.random()) / 8)
    held_out = 8 * math.ceil(min(context * rng.uniform(0.2, 0.5), 1024) / 8)
    rows = context + held_out

    # What a row costs in the in-context stage, in cells.
    row_cost = 16 + context / 400
    widest = max(32, min(limit(32, budget.features), budget.cells / (2 * rows) - row_cost))
    if rng.random() < 0.04:
        features = rng.randint(1, 2)
    else:
        features = min(round(between(2.5, widest, rng.triangular(0, 1.05, 0.5))), budget.features)
    cost = rows * (features * (1 + features / 400) + row_cost)
    # The compiler would take a lone task for a case of its own.
    tasks = max(2, min(round(budget.cells / cost), budget.tasks))
    classes = int(min(limit(16, budget.classes), context / 4, 4 + 4 * features))
    return Shape(tasks, rows, context, features, 0 if regression else classes)


class Rota:
    """Gives a classification and a regression shape for each step, from `size` pairs in use.

    A pair serves `size` steps on average, which spreads the cost of recording its step.
    """

    def __init__(self, rng: random.Random, budget: Budget, size: int) -> None:
        self.rng, self.budget, self.size = rng, budget, size
        self.pairs: dict[int, list[Shape]] = {}
        self.steps = 0

    def shapes(self, progress: float) -> list[Shape]:
        """Return the next step's."""
        place = self.steps % self.size
        if place not in self.pairs or self.steps % (self.size + 1) == 0:
            self.pairs[place] = [shape(self.rng, self.budget, progress, r) for r in (False, True)]
        self.steps += 1
        return self.pairs[place]
