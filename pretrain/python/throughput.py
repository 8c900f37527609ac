#!/usr/bin/env python3
"""Measure the generator in cells per CPU second, on the batches that end a GPU's schedule."""

from __future__ import annotations

import argparse
import os
import random
from pathlib import Path

import curriculum
from generator import GENERATOR, Generator
from networks import SHIPPED, Networks

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", type=Path, default=GENERATOR)
    args = parser.parse_args()
    rng, budget = random.Random(0), curriculum.BUDGETS["cuda"]
    shapes = [curriculum.shape(rng, budget, 1, regression) for regression in [False, True] * 40]
    requests = [shape.request(rng) for shape in shapes]
    cells = sum(len(request.tasks) * request.rows * request.features for request in requests)
    for name, recipe in (("drawn", None), ("drawn and prepared", Networks.load(SHIPPED).recipe)):
        generator = Generator(args.generator, recipe)
        for request in requests:
            generator.draw(request)
        before = os.times()
        generator.process.communicate()
        after = os.times()
        seconds = after.children_user + after.children_system
        seconds -= before.children_user + before.children_system
        print(f"{name}: {cells / seconds / 1e6:.0f} million cells a second")
