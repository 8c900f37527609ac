"""A classifier and a regressor of the reference package on one trunk, and the file that holds them.

The file is a safetensors checkpoint in which whatever belongs to one task, be it a tensor or the
config, has that task's name and a dot in front. The rest is stored once.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tabpfn.architectures import tabpfn_v3
from tabpfn.checkpoint import Checkpoint, save_as_safetensors

SHIPPED = Path(__file__).resolve().parents[2] / "engine" / "weights" / "builtin.safetensors"
TASKS = ("classification", "regression")
TRUNK = ("x_embed", "feature_distribution_embedder", "column_aggregator", "icl_blocks")
# Set by formula, and too fine for f16.
FIXED = ("rope.freqs", "regression_borders")

# Heads have 16 and 64 channels, as in the full model, so one set of kernels serves all weights.
BASE = {
    "embed_dim": 64,
    "dist_embed_num_blocks": 2,
    "dist_embed_num_heads": 4,
    "dist_embed_num_inducing_points": 32,
    "feat_agg_num_blocks": 3,
    "feat_agg_num_heads": 4,
    "nlayers": 7,
    "icl_num_heads": 4,
    "num_buckets": 256,
    "decoder_use_softmax_scaling": True,
}
# What each size changes in the config of a smaller one.
SIZES = {"base": BASE}


@dataclass
class Networks:
    """The network and the config of each task, and the recipe by which tables are prepared."""

    modules: torch.nn.ModuleDict
    configs: dict[str, dict[str, Any]]
    recipe: dict[str, Any]

    @classmethod
    def untrained(cls, configs: dict[str, dict[str, Any]], recipe: dict[str, Any]) -> Networks:
        """Return networks with random weights."""
        modules = torch.nn.ModuleDict()
        for task in TASKS:
            modules[task] = tabpfn_v3.get_architecture(tabpfn_v3.parse_config(configs[task])[0])
            # Fine near the mean, and out to 16 standard deviations.
            borders = modules[task].regression_borders
            borders.copy_(0.6 * torch.linspace(-4, 4, len(borders)).sinh())
        for name in TRUNK:
            setattr(modules["regression"], name, getattr(modules["classification"], name))
        for module in modules.modules():
            if isinstance(module, tabpfn_v3.SoftmaxScalingMLP):  # starts as plain attention
                torch.nn.init.zeros_(module.base_mlp[2].weight)
                torch.nn.init.ones_(module.base_mlp[2].bias)
            if isinstance(module, torch.nn.RMSNorm):  # the default may follow the precision
                module.eps = torch.finfo(torch.float32).eps
        return cls(modules, configs, recipe)

    @classmethod
    def load(cls, path: Path) -> Networks:
        """Read a file that holds both tasks."""
        stored = Checkpoint(path).load()
        configs = {task: _part(stored, task)["config"] for task in TASKS}
        networks = cls.untrained(configs, stored["inference_config"])
        for task in TASKS:
            networks.modules[task].load_state_dict(_part(stored["state_dict"], task))
        return networks

    def checkpoint(self, task: str) -> dict[str, Any]:
        """Return one task's checkpoint, as the reference package reads it."""
        state = self.modules[task].state_dict()
        return {
            "state_dict": {
                name: tensor.to("cpu", torch.float32 if name.endswith(FIXED) else torch.float16)
                for name, tensor in state.items()
            },
            "architecture_name": "tabpfn_v3",
            "config": self.configs[task],
            "inference_config": self.recipe,
        }

    def save(self, path: Path) -> None:
        """Write both tasks, such that a run that is killed leaves the last whole file."""
        parts = {task: self.checkpoint(task) for task in TASKS}
        tensors = _merge({task: parts[task].pop("state_dict") for task in TASKS})
        partial = path.with_suffix(".partial")
        save_as_safetensors(_merge(parts) | {"state_dict": tensors}, partial)
        partial.replace(path)


def _merge(parts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    merged = {}
    for task, other in (TASKS, TASKS[::-1]):
        for name, value in parts[task].items():
            twin = parts[other].get(name)
            same = torch.equal(value, twin) if torch.is_tensor(twin) else value == twin
            merged[name if same is True else f"{task}.{name}"] = value
    return merged


def _part(merged: dict[str, Any], task: str) -> dict[str, Any]:
    others = tuple(f"{other}." for other in TASKS if other != task)
    names = (name for name in merged if not name.startswith(others))
    return {name.removeprefix(f"{task}."): merged[name] for name in names}
