"""Draws the charts of docs/benchmarks.md. Needs matplotlib."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

BETTER, WORSE = "#1f77b4", "#d95f02"
TICKS = (0.5, 0.7, 1, 1.5, 2, 3, 4, 6)


def ratios(values: dict[str, float], label: str, path: Path, *, higher_is_better: bool) -> None:
    """Draw a bar from 1 to each ratio."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.2 * len(values)), layout="constrained")
    colours = [BETTER if (ratio > 1) == higher_is_better else WORSE for ratio in values.values()]
    bars = axes.barh(list(values), [ratio - 1 for ratio in values.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in values.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(min(1, *values.values()) / 1.15, max(1, *values.values()) * 1.15)
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
