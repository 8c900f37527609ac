#!/usr/bin/env python3
"""Check that parity with a generated checkpoint proves something, and print the figures as JSON.

Every tensor must move the logits, rows must get different answers, and attention must be neither
uniform nor one-hot. The exit status is 1 otherwise.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from make_checkpoint import build_network, gaussian
from reference import existing_file
from tabpfn.checkpoint import Checkpoint

# Tensors that cannot move the logits, whatever their values.
INERT = {
    "regression_borders": "read by the bar distribution, not by the network",
    "many_class_decoder.k_projection.bias": "shifts all scores of a query alike",
}
NOISE = 0.1  # size of the check's perturbation, as a share of the tensor's RMS
MIN_EFFECT = 3e-3  # smallest accepted change of the logits: 30 times a 1e-4 tolerance


def probe_table(task: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return 96 labelled and 32 unlabelled rows, with gaps and infinities, in network layout."""
    x = gaussian(0, "probe", (128, 7))
    signal = x[:, 0] - x[:, 1] * x[:, 2]
    y = np.digitize(signal, [-1, 0, 1]) if task == "multiclass" else signal / signal.std()
    x[::9, 3], x[5::31, 4], x[7::29, 5] = np.nan, np.inf, -np.inf
    return torch.tensor(x).float()[:, None], torch.tensor(y[:96]).float()


def attention_entropies(network: torch.nn.Module, task: str) -> list[float]:
    """Return each attention call's mean entropy: 0 for one-hot weights, 1 for uniform."""
    module = sys.modules[type(network).__module__]
    attend = module.scaled_dot_product_attention
    found: list[float] = []

    def measure(q: torch.Tensor, k: torch.Tensor, *rest: Any, **options: Any) -> torch.Tensor:
        keys = k.repeat_interleave(q.shape[2] // k.shape[2], dim=2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, keys) / math.sqrt(q.shape[-1])
        entropy = torch.special.entr(scores.softmax(-1)).sum(-1).mean()
        found.append(float(entropy) / math.log(k.shape[1]))
        return attend(q, k, *rest, **options)

    with mock.patch.object(module, "scaled_dot_product_attention", measure):
        network(*probe_table(task), task_type=task)
    return found


@torch.no_grad()
def check(path: Path, *, each_tensor: bool) -> dict[str, Any]:
    """Read a checkpoint back and measure whether parity with it would prove anything."""
    checkpoint = Checkpoint(path).load()
    network = build_network(checkpoint["architecture_name"], checkpoint["config"])
    network.load_state_dict(checkpoint["state_dict"])
    tasks = [network.task_type] if hasattr(network, "task_type") else ["multiclass", "regression"]

    def run() -> list[torch.Tensor]:
        return [network(*probe_table(task), task_type=task)[:, 0] for task in tasks]

    baseline = run()
    entropies = [value for task in tasks for value in attention_entropies(network, task)]
    # Total variation distance between a row's prediction and the average prediction.
    spread = min(
        float((p - p.mean(0)).abs().sum(1).mean() / 2) for p in (b.softmax(-1) for b in baseline)
    )
    effects: dict[str, float] = {}
    for name, tensor in network.state_dict().items() if each_tensor else ():
        original = tensor.clone()
        noise = torch.from_numpy(gaussian(1, f"noise {name}", tuple(tensor.shape))).float()
        tensor += NOISE * original.square().mean().sqrt() * noise
        effects[name] = max(float((a - b).abs().max()) for a, b in zip(run(), baseline))
        tensor.copy_(original)
    live = {name: value for name, value in effects.items() if not name.endswith(tuple(INERT))}
    weak = {name: value for name, value in live.items() if not value >= MIN_EFFECT}
    return {
        "ok": not weak and spread > 0.03 and min(entropies) > 0.2 and max(entropies) < 0.97,
        "attention_entropy": [round(min(entropies), 3), round(max(entropies), 3)],
        "row_spread": round(spread, 3),
        "tensors_perturbed": len(effects),
        "smallest_effect": min(live.items(), key=lambda item: item[1], default=None),
        "median_effect": float(np.median(list(live.values()))) if live else None,
        "weak": weak,
        "inert_by_design": {name: effects[name] for name in effects if name not in live},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=existing_file)
    parser.add_argument("--quick", action="store_true", help="perturb no tensor; for the full size")
    args = parser.parse_args()
    report = check(args.checkpoint, each_tensor=not args.quick)
    print(json.dumps(report))
    sys.exit(not report["ok"])
