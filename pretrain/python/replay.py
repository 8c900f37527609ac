"""Records a training step as a CUDA graph, because Python launches kernels slower than they run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import torch
from batches import Batch

Step = Callable[[list[Batch]], torch.Tensor]
# Enough queued work to cover a recording, and little enough for the schedule to follow the clock.
STEPS_AHEAD = 12


@dataclass
class Recording:
    """A step for batches of one shape, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Batch]
    output: torch.Tensor


class Replayed:
    """Takes `step` through graphs, of which the latest `kept` are held. They share their memory."""

    def __init__(self, step: Step, kept: int) -> None:
        self.step, self.kept = step, kept
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.recordings: dict[Hashable, Recording] = {}
        self.queued: deque[torch.cuda.Event] = deque()

    def warm_up(self, batches: list[Batch]) -> None:
        """Take a step directly. Compiling and tuning kernels cannot be recorded."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.step(batches)
        torch.cuda.synchronize()

    def __call__(self, batches: list[Batch]) -> torch.Tensor:
        """Queue a step."""
        shapes = tuple((batch.cells.shape, batch.context, batch.classes) for batch in batches)
        recording = self.recordings.pop(shapes, None) or self._record(batches)
        self.recordings[shapes] = recording
        if len(self.recordings) > self.kept:
            del self.recordings[next(iter(self.recordings))]
        for slot, batch in zip(recording.inputs, batches):
            slot.cells.copy_(batch.cells, non_blocking=True)
        recording.graph.replay()
        self.queued.append(torch.cuda.current_stream().record_event())
        if len(self.queued) > STEPS_AHEAD:
            self.queued.popleft().synchronize()
        return recording.output.clone()

    def _record(self, batches: list[Batch]) -> Recording:
        inputs = [replace(b, cells=torch.empty_like(b.cells, device="cuda")) for b in batches]
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the queued steps, and empty the allocator's cache.
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="relaxed")
            output = self.step(inputs)
            graph.capture_end()
        return Recording(graph, inputs, output)
