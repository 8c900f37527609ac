"""Muon on the matrices and Adam on the rest, with a running average of the weights.

All weights are views of one vector, in which matrices of one shape lie together. A step is then a
few hundred kernels in place of thousands, and never waits for the device.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

MOMENTUM = 0.95
WEIGHT_DECAY = 0.1
ADAM_OVER_MUON = 4 / 3


class Optimizer:
    """Takes over the parameters of `modules`, which must be on their device already."""

    def __init__(self, modules: torch.nn.Module) -> None:
        matrices: dict[torch.Size, list[torch.Tensor]] = defaultdict(list)
        others: list[torch.Tensor] = []
        for name, parameter in modules.named_parameters():
            if parameter.ndim == 2 and min(parameter.shape) >= 48 and "y_encoder" not in name:
                matrices[parameter.shape].append(parameter)
            elif parameter.requires_grad:
                others.append(parameter)
        groups = [others, *matrices.values()]
        self.parameters = [parameter for group in groups for parameter in group]
        self.sizes = [sum(parameter.numel() for parameter in group) for group in groups]
        self.shapes = list(matrices)
        self.weights = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.average, self.momentum = self.weights.clone(), torch.zeros_like(self.weights)
        self.others = self.weights[: self.sizes[0]]
        # Tensors, so that a recorded step sees them change.
        self.rate, self.adam_rate, self.averaging = (self.weights.new_zeros(()) for _ in range(3))
        self.adam = torch.optim.Adam(
            [self.others], self.adam_rate, (0.9, 0.98), capturable=self.weights.is_cuda
        )
        self.steps = 0

    def prepare(self, rate: float) -> None:
        """Set the learning rate of the next step."""
        self.steps += 1
        self.rate.fill_(rate)
        self.adam_rate.fill_(ADAM_OVER_MUON * rate)
        self.averaging.fill_(max(0.005, 5 / (self.steps + 5)))

    def step(self, loss: torch.Tensor) -> torch.Tensor:
        """Descend, and return the gradient's norm. A gradient that is not finite counts as zero."""
        parts = torch.autograd.grad(loss, self.parameters)
        gradient = torch.cat([part.reshape(-1) for part in parts])
        norm = gradient.norm()
        gradient.div_(norm.clamp(min=1)).nan_to_num_(0, 0, 0)

        self.others.grad = gradient[: self.sizes[0]]
        self.adam.step()
        self.others.grad = None
        direction = gradient.lerp(self.momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        stacks = zip(
            self.shapes, self.weights.split(self.sizes)[1:], direction.split(self.sizes)[1:]
        )
        for shape, weights, stack in stacks:
            update = _orthogonalized(stack.view(-1, *shape)).reshape(-1)
            # The factor gives updates the size that Adam's have.
            change = (WEIGHT_DECAY * weights).add_(update, alpha=0.2 * max(shape) ** 0.5)
            weights.sub_(change.mul_(self.rate))

        self.average.lerp_(self.weights, self.averaging)
        return norm

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average in place of the weights meanwhile."""
        latest = self.weights.clone()
        self.weights.copy_(self.average)
        yield
        self.weights.copy_(latest)


def _orthogonalized(stack: torch.Tensor) -> torch.Tensor:
    """Bring each matrix's singular values near 1, by Newton-Schulz iteration."""
    tall = stack.shape[1] > stack.shape[2]
    x = stack.mT if tall else stack
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x
