#!/usr/bin/env python3
"""Record what the reference package answers, for the engine's parity tests.

    parity.py check CHECKPOINT...   compare the engine with the reference on any checkpoints
    parity.py fixtures              rewrite the small cases under engine/fixtures

A case is NAME.json with NAME.safetensors. Each checkpoint and task gets three kinds: `network`
(logits of the bare network), `final` (answers of the whole estimator, with nothing left to chance)
and `members` (its own recipe, with every random choice written down).
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import make_checkpoint
import numpy as np
import pandas as pd
import reference
import torch
from members import Recorder
from safetensors.torch import save_file
from tabpfn.checkpoint import Checkpoint
from tabpfn.model_loading import load_model

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "engine" / "fixtures"
TRAIN_ROWS, TEST_ROWS = 203, 9  # more than one block of the engine's rows
QUANTILES = [0.01, 0.1, 0.5, 0.9]
TASKS = {"classifier": "multiclass", "regressor": "regression"}
Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]


def mixed_table(task: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return columns of every kind that the reference tells apart, and a target."""
    random, rows = np.random.RandomState(0), TRAIN_ROWS + TEST_ROWS
    normal = random.standard_normal((4, rows)).round(3)
    x = pd.DataFrame(
        {
            "smooth": normal[0],
            "colour": random.choice(["red", "green", "blue"], rows),
            "skewed": np.exp(1.5 * normal[1]).round(3),
            "flag": random.randint(0, 2, rows).astype(float),
            "gappy": np.where(random.rand(rows) < 0.15, np.nan, normal[2]),
            "constant": 1.0,
            "rare": random.choice(np.array(["a", "b", "c", None]), rows, p=[0.6, 0.27, 0.03, 0.1]),
            "tied": random.poisson(2, rows).astype(float),
            "town": [f"town {number}" for number in random.randint(0, 40, rows)],
            "spiky": np.where(random.rand(rows) < 0.9, 0, normal[3]),
        }
    )
    x.loc[[3, rows - 1], "smooth"] = [900.0, -4000.0]
    x.loc[rows - 2, ["colour", "town"]] = "unseen"
    x.loc[rows - 3, ["rare", "skewed"]] = [None, np.nan]
    x.loc[11] = x.loc[10]
    signal = normal[0] - normal[1] * x["flag"].to_numpy() / 2 + 0.3 * normal[3]
    if task == "classifier":
        return x, np.array(["low", "mid", "high"])[np.digitize(signal, [-0.5, 0.8])]
    return x, (100 + 20 * np.exp(0.6 * signal)).round(2)


def write_case(stem: Path, facts: Json, tensors: Tensors) -> None:
    """Write one case."""
    text = json.dumps(facts, default=lambda x: x.tolist(), separators=(",", ":"), allow_nan=False)
    Path(f"{stem}.json").write_text(text + "\n")
    if tensors:
        copies = {name: tensor.float().contiguous().clone() for name, tensor in tensors.items()}
        save_file(copies, f"{stem}.safetensors")


@torch.inference_mode()
def record_network(model: Path, task: str) -> Tensors:
    """Run the bare network in one uncached pass."""
    x = make_checkpoint.gaussian(0, "parity", (TRAIN_ROWS + TEST_ROWS, 6)).round(2)
    signal = x[:TRAIN_ROWS, 0] - x[:TRAIN_ROWS, 1] * x[:TRAIN_ROWS, 2]
    y = np.digitize(signal, np.linspace(-1.5, 1.5, 6)) if task == "classifier" else signal
    x[::9, 3], x[5::25, 4], x[7::29, 5] = np.nan, np.inf, -np.inf
    inputs, labels = torch.tensor(x).float(), torch.tensor(y).float()
    network = load_model(path=model, estimator_type=task)[0]
    logits = network(inputs[:, None].clone(), labels, task_type=TASKS[task])[:, 0]
    return {
        "x_train": inputs[:TRAIN_ROWS],
        "y_train": labels,
        "x_test": inputs[TRAIN_ROWS:],
        "logits": logits[:, : int(y.max()) + 1] if task == "classifier" else logits,
    }


def record_estimator(model: Path, task: str, overrides: Json) -> tuple[Json, Tensors]:
    """Fit and predict with four members, and keep what each of them chose and saw."""
    x, y = mixed_table(task)
    estimator = reference.ESTIMATORS[task](
        model_path=model,
        n_estimators=4,
        device="cpu",
        inference_precision=torch.float32,
        fit_mode="fit_with_cache",
        kv_cache_precision="auto",
        ignore_pretraining_limits=True,
        inference_config=overrides,
    )
    recorder = Recorder()
    with recorder.watching():
        estimator.fit(x[:TRAIN_ROWS], y[:TRAIN_ROWS])
        if task == "classifier":
            answers = estimator.predict_proba(x[TRAIN_ROWS:])
        else:
            main = estimator.predict(x[TRAIN_ROWS:], output_type="main", quantiles=QUANTILES)
            answers = np.column_stack([main["mean"], *main["quantiles"]])

    members = []
    tensors: Tensors = {}
    varying = [i for i, name in enumerate(x) if name != "constant"]
    for i, member in enumerate(estimator.executor_.ensemble_members):
        members.append(recorder.choices(estimator, i, TRAIN_ROWS, varying))
        tensors |= {f"{i}.{name}": tensor for name, tensor in recorder.tensors(member).items()}
    facts = {
        "recipe": dataclasses.asdict(estimator.inference_config_),
        "columns": list(x.astype(object).where(x.notna(), None).to_dict("list").items()),
        "target": y[:TRAIN_ROWS],
        "quantiles": QUANTILES,
        "answers": answers,
        "members": members,
    }
    return facts, tensors


def without_chance(views: list[Json]) -> Json:
    """Return the overrides that switch off every shuffle and the fingerprint."""
    plain = [
        view | {"categorical_name": "ordinal"} if "shuffled" in view["categorical_name"] else view
        for view in views
    ]
    return {
        "PREPROCESS_TRANSFORMS": plain,
        "FINGERPRINT_FEATURE": False,
        "FEATURE_SHIFT_METHOD": None,
        "CLASS_SHIFT_METHOD": None,
    }


def record_checkpoint(model: Path, folder: Path, tolerance: float, recipe: Json) -> None:
    """Write the cases of one checkpoint. `recipe` overrides its own in the `members` case."""
    newer = Checkpoint(model).load()["architecture_name"] == "tabpfn_v3_5"
    for task in TASKS if newer else [reference.resolve_task(model, None)]:
        stem = f"{folder / model.stem}.{task}"
        common = {"checkpoint": os.path.relpath(model, folder), "task": task}
        write_case(
            Path(f"{stem}.network"), common | {"tolerance": tolerance}, record_network(model, task)
        )
        own = dataclasses.asdict(load_model(path=model, estimator_type=task)[3])
        facts, _ = record_estimator(model, task, without_chance(own["PREPROCESS_TRANSFORMS"]))
        write_case(Path(f"{stem}.final"), common | facts | {"members": []}, {})
        facts, tensors = record_estimator(model, task, recipe)
        write_case(Path(f"{stem}.members"), common | facts, tensors)


def tiny_checkpoint(name: str, version: str, task: str, dtype: torch.dtype, config: Json) -> Path:
    """Write generated weights into the fixtures."""
    checkpoint = make_checkpoint.generate(version, task, "tiny", config)
    state = checkpoint["state_dict"]
    for key, tensor in state.items():
        state[key] = tensor if key.endswith(("freqs", "borders")) else tensor.to(dtype)
        if name.endswith(".ckpt") and key.endswith("mlp.0.weight"):
            # Stored transposed and behind an offset, as views are.
            state[key] = torch.cat([state[key].T[:1], state[key].T])[1:].T
    make_checkpoint.write(checkpoint, FIXTURES / "weights" / name)
    return FIXTURES / "weights" / name


def write_fixtures() -> None:
    """Cover both containers, all three tensor types, every switch and every recipe value."""
    view = make_checkpoint.recipe
    switches = {
        "use_rope": False,
        "use_nan_indicators": False,
        "layernorm_elementwise_affine": False,
        "decoder_use_softmax_scaling": False,
        "nlayers": 2,
        "icl_num_heads": 4,
        "icl_num_kv_heads": 2,
        "icl_num_kv_heads_test": None,
    }
    sampled = {
        "PREPROCESS_TRANSFORMS": [
            view("squashing_scaler_max10", "ordinal_shuffled", 6)
            | {"global_transformer_name": "svd"},
            view("quantile_uni_extrapolate", "none", 7),
            view("quantile_uni_coarse", "ordinal", 40, append=True),
            view("quantile_uni_fine", "ordinal_very_common_categories_shuffled", 40, append="auto"),
        ],
        # With 128 steps the finest quantiles fall on exact f32 positions, so ties stay ties.
        "SUBSAMPLE_SAMPLES": 129,
        "AVERAGE_BEFORE_SOFTMAX": True,
        "OUTLIER_REMOVAL_STD": 3.0,
    }
    models: list[tuple[Path, Json]] = [
        (tiny_checkpoint("v3-classifier.ckpt", "3", "classifier", torch.float32, {}), {}),
        (tiny_checkpoint("v3-regressor.safetensors", "3", "regressor", torch.bfloat16, {}), {}),
        (tiny_checkpoint("v3-switches.ckpt", "3", "classifier", torch.float16, switches), sampled),
        (tiny_checkpoint("v3.5.safetensors", "3.5", "classifier", torch.float16, {}), {}),
    ]
    (FIXTURES / "cases").mkdir(exist_ok=True)
    for model, recipe in models:
        record_checkpoint(model, FIXTURES / "cases", 2e-5, recipe)


def check(models: list[Path]) -> int:
    """Record cases for these checkpoints and run the engine's parity tests on them."""
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            record_checkpoint(model, Path(folder).resolve(), 1e-4, {})
        command = ["cargo", "test", "--lib", "parity::", "--", "--nocapture"]
        return subprocess.call(command, cwd=ROOT, env=os.environ | {"TABPFN_PARITY_CASES": folder})


def main() -> int:
    """Run one subcommand."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fixtures")
    commands.add_parser("check").add_argument("models", nargs="+", type=reference.existing_file)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.command == "check":
        return check(args.models)
    write_fixtures()
    return 0


if __name__ == "__main__":
    sys.exit(main())
