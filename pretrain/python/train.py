#!/usr/bin/env python3
"""Pretrain the built-in model on the prior for some minutes, starting from the shipped weights.

The output has the format of engine/weights/builtin.safetensors, and is written with each report.
"""

# ruff: noqa: E402
from __future__ import annotations

import time

STARTED = time.monotonic()  # importing PyTorch takes a part of the time that was given

import argparse
import dataclasses
import os
import random
from collections import deque
from concurrent.futures import Future
from pathlib import Path

import curriculum
import torch
import torch.nn.functional as F
from batches import Batch, Batches
from generator import GENERATOR
from growth import grown
from networks import SHIPPED, SIZES, TASKS, Networks
from optimizer import Optimizer
from replay import Replayed, Step

# The ranks of the second view go on past the context's range, so that it too can follow a trend.
SCALINGS = ("squashing_scaler_default", "quantile_uni_extrapolate")
REGRESSION_WEIGHT = 0.6
BLUR = 0.6  # in buckets; it teaches their order
WARM_UP_STEPS = 300
FALLING = 0.6  # the share of the schedule in which the rate falls
REPORT_SECONDS = 40
VALIDATION_STEPS = 12
SHAPES_IN_USE = 32
# The compiler lays out its kernels for the first sizes that it sees.
TYPICAL = [curriculum.Shape(20, 904, 648, 14, classes) for classes in (10, 0)]


def loss_of(network: torch.nn.Module, batch: Batch) -> torch.Tensor:
    """Return the held-out rows' negative log likelihood; for regression, of a density."""
    borders = network.regression_borders
    x, y = batch.on(borders.device)
    labels = y[: batch.context]
    # The classifier would read this back from the device, which a recorded step cannot do.
    labels.max = lambda: batch.classes - 1
    logits = network(x, labels).float().flatten(0, 1)
    y = y[batch.context :].flatten()
    if network.task_type == "multiclass":
        return F.cross_entropy(logits, y.long())
    bucket, widths = torch.bucketize(y, borders[1:-1]), borders.diff()
    position = bucket + ((y - borders[bucket]) / widths[bucket]).clamp(0, 1)
    edges = torch.arange(len(borders), device=y.device)
    mass = torch.special.ndtr((edges - position[:, None]) / BLUR).diff(dim=1)
    return F.cross_entropy(logits, mass / mass.sum(1, keepdim=True)) + widths[bucket].log().mean()


def starting_point(args: argparse.Namespace) -> Networks:
    """Return the networks to train, with the recipe that they are trained for."""
    networks = grown(Networks.load(args.start), SIZES.get(args.size, {}))
    view = networks.recipe["PREPROCESS_TRANSFORMS"][0]
    networks.recipe["PREPROCESS_TRANSFORMS"] = [view | {"name": name} for name in SCALINGS]
    return Networks.untrained(networks.configs, networks.recipe) if args.untrained else networks


def train(args: argparse.Namespace) -> None:
    """Take steps of one classification and one regression batch until the time is up."""
    rng, on_gpu = random.Random(args.seed), args.device == "cuda"
    torch.manual_seed(args.seed)
    torch.set_flush_denormal(True)
    budget = curriculum.BUDGETS[args.device]
    budget = dataclasses.replace(budget, cells=args.cells or budget.cells)
    networks = starting_point(args)
    source = Batches(args.generator, networks.recipe, args.workers, pinned=on_gpu)
    modules = networks.modules.to(args.device).train()
    optimizer = Optimizer(modules)

    def order(shapes: list[curriculum.Shape], rng: random.Random) -> list[Future[Batch]]:
        return [source.order(shape, rng) for shape in shapes]

    def losses(batches: list[Batch]) -> torch.Tensor:
        with torch.autocast(args.device, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            return torch.stack([loss_of(modules[t], b) for t, b in zip(TASKS, batches)])

    def step(batches: list[Batch]) -> torch.Tensor:
        both = losses(batches)
        norm = optimizer.step(both[0] + REGRESSION_WEIGHT * both[1])
        return torch.cat([both.detach(), norm[None]])

    def validate() -> str:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            found = torch.stack([losses([part.result() for part in pair]) for pair in validation])
        return "validation losses {:.4f} {:.4f}".format(*found.mean(0).tolist())

    fixed = random.Random(0)
    fixed_rota = curriculum.Rota(fixed, curriculum.BUDGETS[args.device], size=1)
    validation = [order(fixed_rota.shapes(1), fixed) for _ in range(VALIDATION_STEPS)]
    rota = curriculum.Rota(rng, budget, SHAPES_IN_USE if on_gpu else 1)
    queue = deque(order(rota.shapes(args.span[0]), rng) for _ in range(3 * args.workers))
    take: Step = step
    if on_gpu:
        take = accelerated(step, [part.result() for part in order(TYPICAL, rng)], args)
    print(f"seed {args.seed}, {len(optimizer.weights):,} parameters,", validate(), flush=True)

    begun, end = time.monotonic(), STARTED + 60 * args.minutes
    log = Log()
    while (now := time.monotonic()) < end:
        progress = args.span[0] + (args.span[1] - args.span[0]) * (now - begun) / (end - begun)
        queue.append(order(rota.shapes(progress), rng))
        batches = [part.result() for part in queue.popleft()]
        waited = time.monotonic() - now
        rate = min((optimizer.steps + 1) / WARM_UP_STEPS, 1, (1 - progress) / FALLING + 0.01)
        optimizer.prepare(args.rate * rate)
        log.add(batches, waited, take(batches))
        if log.seconds() > REPORT_SECONDS:
            report = f"{progress:.2f} of the schedule, step {optimizer.steps}: {log}"
            with optimizer.averaged():
                networks.save(args.output)
                print(report, validate() if on_gpu else "", flush=True)
            log = Log(log.tasks_in_all)

    with optimizer.averaged():
        networks.save(args.output)
        print(f"{optimizer.steps} steps, {log.tasks_in_all:,} tasks,", validate())


def accelerated(step: Step, typical: list[Batch], args: argparse.Namespace) -> Step:
    """Return `step` as a GPU takes it. The learning rate must still be 0."""
    import speedups  # needs Triton, which comes only with PyTorch for GPUs

    speedups.replace_attention()
    if args.compile:
        speedups.compile_blocks()
    replayed = Replayed(step, kept=2 * SHAPES_IN_USE)
    replayed.warm_up(typical)
    torch.compiler.set_stance("eager_on_recompile")
    print(f"ready after {time.monotonic() - STARTED:.0f} s", flush=True)
    return replayed if args.record else step


class Log:
    """What the steps since the last report did."""

    def __init__(self, tasks_in_all: int = 0) -> None:
        self.begun, self.waited, self.cells = time.monotonic(), 0.0, 0
        self.tasks_in_all = tasks_in_all
        self.figures: list[torch.Tensor] = []

    def add(self, batches: list[Batch], waited: float, figures: torch.Tensor) -> None:
        """Record a step's two losses and gradient norm, which stay on the device until reported."""
        self.waited += waited
        self.cells += sum(batch.cells.numel() for batch in batches)
        self.tasks_in_all += sum(len(batch.cells) for batch in batches)
        self.figures.append(figures)

    def seconds(self) -> float:
        """Return the time since the last report."""
        return time.monotonic() - self.begun

    def __str__(self) -> str:
        figures, seconds = torch.stack(self.figures).cpu(), self.seconds()
        finite = figures.isfinite().all(1)
        report = (
            "losses {:.3f} {:.3f}, gradient {:.2f}, ".format(*figures[finite].mean(0).tolist())
            + f"{len(figures) / seconds:.1f} steps/s, {self.cells / seconds:,.0f} cells/s, "
            f"{self.waited / seconds:.0%} waiting for batches, {int((~finite).sum())} not finite"
        )
        if self.figures[0].is_cuda:
            report += f", {torch.cuda.max_memory_reserved() / 2**30:.0f} GiB at most"
        return report


def parse_arguments() -> argparse.Namespace:
    """Read the command line, and fill in the defaults that depend on the device."""
    parser = argparse.ArgumentParser(description=__doc__)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("output", type=Path, help="a .safetensors file")
    add("--minutes", type=float, required=True, help="from the start of this process")
    add("--device", choices=list(curriculum.BUDGETS), default="cpu")
    add("--start", type=Path, default=SHIPPED, help="weights to go on from")
    add("--size", choices=list(SIZES), help="grow them to this size first")
    add("--untrained", action="store_true", help="take their size only, to compare priors")
    add("--span", type=float, nargs=2, default=(0.0, 1.0), help="this run's part of the schedule")
    add("--rate", type=float, default=1.5e-3, help="the highest learning rate")
    add("--cells", type=int, help="the cost of a batch")
    add("--compile", action=switch, default=True, help="on a GPU, fuse each block's kernels")
    add("--record", action=switch, default=True, help="on a GPU, replay steps as CUDA graphs")
    add("--workers", type=int, help="generator processes; default: for a GPU all cores but two")
    add("--generator", type=Path, default=GENERATOR)
    add("--seed", type=int, default=random.getrandbits(32), help="default: new for each run")
    args = parser.parse_args()
    if args.output.suffix != ".safetensors":
        parser.error("the output must end in .safetensors")
    if not 0 <= args.span[0] < args.span[1] <= 1:
        parser.error("--span takes a start and a later end, from 0 to 1")
    if not args.generator.is_file():
        parser.error(f"there is no {args.generator}; run cargo build --release")
    on_gpu = args.device == "cuda"
    args.workers = args.workers or (max(1, (os.cpu_count() or 1) - 2) if on_gpu else 1)
    return args


if __name__ == "__main__":
    train(parse_arguments())
