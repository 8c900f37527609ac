"""Keeps batches coming from several generator processes, ahead of the steps that need them."""

from __future__ import annotations

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from curriculum import Shape
from generator import Generator, Request


@dataclass
class Batch:
    """Tasks of one shape, of which the first `context` rows are labelled."""

    cells: torch.Tensor  # [tasks, features + 1, rows]
    context: int
    classes: int  # no label is as high; 0 for regression

    def on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """Return features of [rows, tasks, features] and targets of [rows, tasks]."""
        cells = self.cells.to(device, non_blocking=True).permute(2, 0, 1)
        return cells[..., :-1].contiguous(), cells[..., -1].contiguous()


class Batches:
    """Threads that each wait on a process of their own, so that they hardly hold Python's lock."""

    def __init__(self, program: Path, recipe: dict[str, Any], workers: int, pinned: bool) -> None:
        self.program, self.recipe, self.pinned = program, recipe, pinned
        self.pool, self.local = ThreadPoolExecutor(workers), threading.local()

    def order(self, shape: Shape, rng: random.Random) -> Future[Batch]:
        """Start on a batch."""
        return self.pool.submit(self._draw, shape.request(rng), shape.classes)

    def _draw(self, request: Request, classes: int) -> Batch:
        if not hasattr(self.local, "generator"):
            self.local.generator = Generator(self.program, self.recipe)
        cells = torch.empty(request.shape, pin_memory=self.pinned)
        self.local.generator.fill(request, cells.numpy())
        return Batch(cells, request.context, classes)
