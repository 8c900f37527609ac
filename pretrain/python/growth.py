"""Starts a larger network from a smaller one, such that it computes the same function.

New channels carry zeros, and new heads, neurons and blocks write nothing, until training uses them.
"""

from __future__ import annotations

from typing import Any

import torch
from networks import TASKS, Networks

CELL_STAGES = ("x_embed", "col_y_encoder", "feature_distribution_embedder", "column_aggregator")
# What adds to a residual stream, by the end of its name.
WRITERS = ("out_projection.weight", ".mlp.2.weight", "inducing_vectors", "cls_tokens")
EMBEDDINGS = ("x_embed.", "col_y_encoder.", "icl_y_encoder.")
ROW_READERS = ("q_projection.weight", "k_projection.weight", "v_projection.weight")


@torch.no_grad()
def grown(small: Networks, changes: dict[str, Any]) -> Networks:
    """Return networks whose configs have `changes`, none of which may shrink anything."""
    configs = {task: small.configs[task] | changes for task in TASKS}
    if configs == small.configs:
        return small
    large = Networks.untrained(configs, small.recipe)
    for task in TASKS:
        _grow(small.modules[task], large.modules[task])
    return large


def _grow(small: torch.nn.Module, large: torch.nn.Module) -> None:
    narrow, wide = small.config.embed_dim, large.config.embed_dim
    # A row's channels are its summary tokens side by side, each of which gets wider.
    tokens = torch.arange(small.config.feat_agg_num_cls_tokens)
    row_channels = (tokens[:, None] * wide + torch.arange(narrow)).flatten()
    # The last block across a row differs from the others, so it stays last.
    last = "column_aggregator.blocks.{}."
    old_last, new_last = (last.format(n.config.feat_agg_num_blocks - 1) for n in (small, large))
    norms = tuple(
        f"{name}.weight" for name, m in small.named_modules() if isinstance(m, torch.nn.RMSNorm)
    )

    for name, old in small.named_parameters():
        new = large.get_parameter(name.replace(old_last, new_last))
        if name.startswith("output_projection.2."):
            old = _rebucketed(old, small.regression_borders, large.regression_borders)
            if name.endswith("weight"):
                new.zero_()
        if name.endswith("inducing_vectors"):  # twins share their attention until they part
            old = old[torch.arange(len(new)) % len(old)]
            old[len(old) // 2 :] += 0.01 * old.std() * torch.randn_like(old[len(old) // 2 :])
        if name in norms:  # zeros lower the mean square
            old = old * (narrow / wide) ** 0.5
        writes = name.endswith(WRITERS) or name.startswith(EMBEDDINGS)
        if writes:
            new.zero_()
        places = [torch.arange(size) for size in old.shape]
        if not name.startswith(CELL_STAGES):
            if name.endswith(
                (*ROW_READERS, ".mlp.0.weight", "projection.0.weight", "embedding.weight")
            ):
                places[1] = row_channels
            elif writes or name in norms:
                places[0] = row_channels
        new[torch.meshgrid(places, indexing="ij")] = old


def _rebucketed(logits: torch.Tensor, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """Return the last layer's weight or bias for other buckets, at the same density."""
    centres = (new[1:] + new[:-1]) / 2
    source = torch.bucketize(centres, old[1:-1])
    if logits.ndim == 2:
        return logits[source]
    beyond = (centres.abs() - old[-1]).clamp(min=0)
    return logits[source] + (new.diff() / old.diff()[source]).log() - 2 * beyond
