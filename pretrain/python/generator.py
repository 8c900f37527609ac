"""A client of `tabpfn-generate`, which draws tasks from the prior."""

from __future__ import annotations

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

GENERATOR = Path(__file__).resolve().parents[2] / "target" / "release" / "tabpfn-generate"


@dataclass
class Request:
    """A batch of tasks of one shape."""

    rows: int
    context: int
    features: int
    tasks: list[tuple[int, int]]  # the seed and the classes of each; 0 classes is regression

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the answer, in which each task's target follows its features."""
        return len(self.tasks), self.features + 1, self.rows


class Generator:
    """One process, which ends with this one. Without a recipe its tasks come unprepared."""

    def __init__(self, program: Path, recipe: dict[str, Any] | None = None) -> None:
        command = [str(program), *([json.dumps(recipe)] if recipe else [])]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def fill(self, request: Request, cells: NDArray[np.float32]) -> list[dict[str, Any]]:
        """Write the tasks into `cells`, and return what each is like."""
        requests, answers = self.process.stdin, self.process.stdout
        assert requests is not None and answers is not None
        requests.write(json.dumps(asdict(request)).encode() + b"\n")
        requests.flush()
        descriptions = answers.readline()
        if answers.readinto(cells.data.cast("B")) != cells.nbytes:  # type: ignore[attr-defined]
            raise RuntimeError(f"the generator stopped at {request}")
        return json.loads(descriptions)

    def draw(self, request: Request) -> tuple[NDArray[np.float32], list[dict[str, Any]]]:
        """Return the tasks and what each is like."""
        cells = np.empty(request.shape, np.float32)
        return cells, self.fill(request, cells)
