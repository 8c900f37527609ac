"""Finds out what each member of a reference estimator chose and saw.

This reaches into private parts of the package, so keep its version pinned.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from tabpfn import inference


class Recorder:
    """Keeps the matrices that enter the network in one fit and one prediction."""

    def __init__(self) -> None:
        self.seen: dict[int, dict[str, Any]] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Record each member's table after its torch preprocessing steps."""
        preprocess = inference._maybe_run_gpu_preprocessing

        def spy(x: torch.Tensor, gpu_preprocessor: Any, feature_schema: Any, **options: Any) -> Any:
            if gpu_preprocessor is not None:
                gpu_preprocessor.keep_fitted_cache = True
            after, schema = preprocess(x, gpu_preprocessor, feature_schema, **options)
            table, split = after[:, 0].clone(), options["num_train_rows"]
            seen = self.seen.setdefault(id(gpu_preprocessor or feature_schema), {"x_test": []})
            seen["names"] = [column.name for column in schema.features]
            seen["x_test"].append(table[split:])
            if split:
                seen["x_train"] = table[:split]
            return after, schema

        with mock.patch.object(inference, "_maybe_run_gpu_preprocessing", spy):
            yield

    def tensors(self, member: Any) -> dict[str, torch.Tensor]:
        """Return a member's input to the network."""
        seen = self._seen_by(member)
        return {
            "x_train": seen["x_train"],
            "y_train": torch.as_tensor(member.y_train),
            "x_test": torch.cat(seen["x_test"]),
        }

    def choices(self, estimator: Any, at: int, rows: int, varying: list[int]) -> dict[str, Any]:
        """Return a member's random choices. Features are counted among the `varying` columns."""
        member = estimator.executor_.ensemble_members[at]
        config, names = member.config, self._seen_by(member)["names"]
        views = dataclasses.asdict(estimator.inference_config_)["PREPROCESS_TRANSFORMS"]
        samples = estimator.ensemble_preprocessor_.subsample_row_indices
        features = varying if member.feature_indices is None else member.feature_indices
        target = getattr(config, "target_transform", None)
        target_steps = [] if target is None else target.get_params().values()
        class_codes = getattr(config, "class_permutation", None)
        return {
            "view": views.index(dataclasses.asdict(config.preprocess_config)),
            "power": any(hasattr(step, "lambdas_") for step in target_steps),
            "rows": samples[at] if samples else np.arange(rows),
            "features": [varying.index(feature) for feature in features if feature in varying],
            "class_codes": [] if class_codes is None else class_codes,
            "permutations": _permutations(member),
            "fingerprint": names.index("fingerprint_0") if "fingerprint_0" in names else None,
        }

    def _seen_by(self, member: Any) -> dict[str, Any]:
        return self.seen[id(member.gpu_preprocessor or member.feature_schema)]


def _permutations(member: Any) -> list[Any]:
    """Return the shuffle of each column's categories, and then that of the columns."""
    steps = {type(step).__name__: step for step, _ in member.cpu_preprocessor.steps}
    found = list(getattr(steps["EncodeCategoricalFeaturesStep"], "random_mappings_", {}).values())
    # The recipe decides whether NumPy or torch shuffles the columns.
    if "ShuffleFeaturesStep" in steps:
        found.append(steps["ShuffleFeaturesStep"].index_permutation_)
    states = member.gpu_preprocessor.fitted_cache if member.gpu_preprocessor else []
    return found + [state["permutation"] for state in states if "permutation" in (state or {})]
