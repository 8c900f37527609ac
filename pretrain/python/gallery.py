#!/usr/bin/env python3
"""Draw the picture of docs/pretraining.md: for each kind of task, the first seeds that give one."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from generator import GENERATOR, Generator, Request
from numpy.typing import NDArray
from PIL import Image

ROWS, CONTEXT, COLUMNS = 800, 600, 7
MECHANISMS = (
    "Linear Additive Interactions PowerLaw Contrast Perceptron Smooth "
    "Oscillator Field Forest Rules Cells Extremes Regimes"
).split()
# A title, the features, the classes, and what the task must be like.
Panel = tuple[str, int, int, dict[str, Any]]
PANELS: list[Panel] = [
    *(
        (name, 2, 0, {"mechanism": name, "sharp": True, "setting": "Independent"})
        for name in MECHANISMS
    ),
    *((f"{classes} classes", 2, classes, {}) for classes in (2, 2, 2, 3, 5, 12, 40)),
    *((name, 2, 0, {"setting": name}) for name in ["Spatial"] * 3 + ["Designed", "Grouped"] * 2),
    *[("Any regression", 1, 0, {"setting": "Independent"})] * COLUMNS,
    *[("Shifted", 1, 0, {"setting": "Shifted"})] * COLUMNS,
    *[("Forecast", 5, 0, {"setting": "Forecast"})] * COLUMNS,
]


def coverage(task: NDArray[np.float32]) -> float:
    """Return the share of a grid over two features that has rows."""
    return float((np.histogram2d(*np.nan_to_num(task[:2]), bins=10)[0] > 0).mean())


def find(generator: Generator, panel: Panel, seeds: itertools.count[int]) -> NDArray[np.float32]:
    """Return the next task that fits the panel. Crowded rows would show nothing."""
    title, features, classes, wanted = panel
    while True:
        (task,), (found,) = generator.draw(
            Request(ROWS, CONTEXT, features, [(next(seeds), classes)])
        )
        if not wanted.items() <= found.items():
            continue
        stepped = title not in ("Designed", "Forecast") and any(
            len(set(x)) < 100 for x in task[:-1]
        )
        if not stepped and (
            features != 2 or coverage(task) > (0.7 if title in MECHANISMS else 0.4)
        ):
            return task


def main() -> None:
    """Plot two features with the target as colour, and otherwise the target upwards."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a .png file")
    parser.add_argument("--generator", type=Path, default=GENERATOR)
    args = parser.parse_args()
    generator, seeds = Generator(args.generator), itertools.count()
    figure, grid = plt.subplots(len(PANELS) // COLUMNS, COLUMNS, figsize=(11, 10.5), dpi=90)
    held_out = np.where(np.arange(ROWS) < CONTEXT, "tab:blue", "tab:orange")
    for axes, panel in zip(grid.flat, PANELS):
        title, features, classes, _ = panel
        task = find(generator, panel, seeds)
        if title == "Forecast":
            for rows in (np.arange(CONTEXT - 200, CONTEXT), np.arange(CONTEXT, CONTEXT + 60)):
                axes.plot(rows, task[-1, rows], linewidth=0.6)
        elif features == 1:
            axes.scatter(*task, s=3, c=held_out, linewidths=0)
        else:
            colours = task[-1] if classes else np.searchsorted(np.sort(task[-1]), task[-1])
            palette = "viridis" if not classes else "Set1" if classes < 9 else "turbo"
            axes.scatter(
                *task[:2],
                s=5,
                c=colours,
                cmap=palette,
                linewidths=0,
                vmax=8 if 0 < classes < 9 else None,
            )
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=9, pad=2)
    figure.tight_layout(pad=0.4)
    figure.canvas.draw()
    picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    picture.quantize(48).save(args.output, optimize=True)


if __name__ == "__main__":
    main()
