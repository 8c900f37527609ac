#!/usr/bin/env python3
"""Run the reference package (tabpfn 10.5.0) as an oracle and as a timing baseline.

    reference.py forward MODEL arrays.safetensors stages.safetensors
    reference.py predict MODEL train.parquet test.parquet out.parquet --target y
    reference.py time MODEL --rows 1000 --features 20 --test-rows 1000 --threads 4

MODEL is a local TabPFN-3 or TabPFN-3.5 checkpoint; nothing is ever downloaded. The dumps
reach into private parts of the package, so keep its version pinned.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import resource
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import pandas as pd
import tabpfn
import torch
from safetensors.torch import load_file, save_file
from tabpfn import TabPFNClassifier, TabPFNRegressor, inference
from tabpfn.architectures.interface import PerformanceOptions
from tabpfn.base import ModelSpecs, create_inference_engine
from tabpfn.checkpoint import Checkpoint
from tabpfn.model_loading import load_model
from tabpfn.settings import settings
from tabpfn.utils import transform_borders_one
from threadpoolctl import threadpool_limits

Estimator: TypeAlias = TabPFNClassifier | TabPFNRegressor
Tensors = dict[str, torch.Tensor]

ESTIMATORS = {"classifier": TabPFNClassifier, "regressor": TabPFNRegressor}
PRECISIONS = {"f32": torch.float32, "bf16": torch.bfloat16, "autocast": "autocast"}
KV_PRECISIONS = {"exact": "auto", "int8": "int8"}
# name: (run ensemble members as one batch, use the package's memory-saving mode)
VARIANTS = {
    "plain": (False, False),
    "saving": (False, True),
    "batched": (True, False),
    "batched-saving": (True, True),
}


def resolve_task(model: Path, requested: str | None) -> str:
    """Return the task: a v3 file fixes it, a v3.5 file needs --task."""
    checkpoint = Checkpoint(model).load()
    name = checkpoint.get("architecture_name")
    if name == "tabpfn_v3_5":
        return requested or sys.exit("error: a v3.5 checkpoint needs --task")
    if name != "tabpfn_v3":
        sys.exit(f"error: {model} is not a TabPFN-3 or TabPFN-3.5 checkpoint")
    task = "classifier" if checkpoint["config"].get("max_num_classes", -1) >= 2 else "regressor"
    if requested not in (None, task):
        sys.exit(f"error: {model} holds a {task}")
    return task


def snapshot(value: Any) -> torch.Tensor:
    """Copy an array or tensor into its own contiguous CPU tensor."""
    tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)


def write_tensors(tensors: Tensors, path: Path, **metadata: Any) -> None:
    """Write a safetensors file; each metadata value is stored as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata["tabpfn"] = tabpfn.__version__
    header = {key: json.dumps(value) for key, value in metadata.items()}
    save_file({name: snapshot(value) for name, value in tensors.items()}, path, header)


# forward ------------------------------------------------------------------------------


@contextlib.contextmanager
def recorded_stages(network: torch.nn.Module, prefix: str, into: Tensors) -> Iterator[None]:
    """Store the activations of the forward pass run inside the block, without batch axis."""

    def tap(module: torch.nn.Module, name: str, *, before: bool = False) -> Any:
        def keep(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
            value = (args[0] if args else kwargs["x_BRiCE"]) if before else output
            value = value[0] if isinstance(value, tuple) else value
            into[f"{prefix}.{name}"] = snapshot(value if name.endswith("inducing") else value[0])

        return module.register_forward_hook(keep, with_kwargs=True)

    columns, rows = network.feature_distribution_embedder, network.column_aggregator
    with contextlib.ExitStack() as hooks:
        taps = [
            tap(network.x_embed, "groups", before=True),
            tap(columns, "cells", before=True),
            tap(rows.out_ln, f"agg.{len(rows.blocks) - 1}", before=True),
            tap(rows.out_ln, "rows"),
            tap(network.icl_blocks[0], "icl.input", before=True),
            tap(network.output_norm, "embeddings"),
        ]
        for i, layer in enumerate(columns.layers):
            taps += [tap(layer.cross_attn_block1, f"dist.{i}.inducing"), tap(layer, f"dist.{i}")]
        taps += [tap(block, f"agg.{i}") for i, block in enumerate(rows.blocks[:-1])]
        taps += [tap(block, f"icl.{i}") for i, block in enumerate(network.icl_blocks)]
        for handle in taps:
            hooks.callback(handle.remove)
        yield


def cache_tensors(cache: Any) -> Tensors:
    """Flatten a KV cache, and the int8 form of its keys and values, into named tensors."""
    out = {f"cache.{name}": value[0] for name, value in cache.scaler_cache.items()}
    out |= {f"cache.inducing.{i}": value for i, value in enumerate(cache.inducing_hidden)}
    if cache.decoder_keys is not None:
        out["cache.decoder_keys"] = cache.decoder_keys[0]
    if hasattr(cache, "ecdf_context"):
        out["cache.ecdf"] = cache.ecdf_context[:, 0]
    for i, entry in cache.kv.items():
        packed = entry.quantize()
        for part in ("key", "value"):
            out[f"cache.{part}.{i}"] = getattr(entry, part)[0]
            out[f"cache_int8.{part}.{i}"] = getattr(packed, part)[0]
            out[f"cache_int8.{part}_scale.{i}"] = getattr(packed, f"{part}_scale").reshape(1)
    return out


def read_arrays(path: Path) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Read x_train [N, C], y_train [N] and x_test [M, C] as f32."""
    if path.suffix not in (".npz", ".safetensors"):
        sys.exit(f"error: {path} must be a .safetensors or .npz file")
    arrays = dict(np.load(path)) if path.suffix == ".npz" else load_file(path)
    names = ("x_train", "y_train", "x_test")
    if not set(names) <= set(arrays):
        sys.exit(f"error: {path} must hold {', '.join(names)}")
    x_train, y_train, x_test = (snapshot(arrays[name]).float() for name in names)
    same_columns = x_train.ndim == 2 and x_test.shape[1:] == x_train.shape[1:]
    if not same_columns or y_train.shape != x_train.shape[:1]:
        sys.exit("error: expected x_train [N, C], y_train [N] and x_test [M, C]")
    return x_train, y_train, x_test


@torch.inference_mode()
def run_forward(args: argparse.Namespace) -> None:
    """Run the bare network in f32 and dump its stages.

    With N train rows, M test rows and C columns the file holds `input.*`, `cache.*`,
    `cache_int8.*`, `cached_int8.logits` and, under `uncached.` (R = N + M) and `cached.`
    (R = M): groups [R, C, G], cells [R, C, E], dist.i [R, C, E], agg.i [R, T + C, E] (the
    last one [R, T, E]), rows [R, T, E], icl.input, icl.i and embeddings [R, T * E], and
    logits [M, classes or buckets]; uncached only: dist.i.inducing [C, I, E].
    """
    network = load_model(path=args.model, estimator_type=args.task)[0]
    x_train, y_train, x_test = read_arrays(args.arrays)
    out = {"input.x_train": x_train, "input.y_train": y_train, "input.x_test": x_test}

    def call(x: torch.Tensor, **options: Any) -> Any:
        return network(
            x[:, None].clone(),
            y_train,
            task_type="multiclass" if args.task == "classifier" else "regression",
            performance_options=PerformanceOptions(use_chunkwise_inference=False),
            **options,
        )

    def logits(prefix: str, x: torch.Tensor, *, stages: bool, **options: Any) -> None:
        with recorded_stages(network, prefix, out) if stages else contextlib.nullcontext():
            out[f"{prefix}.logits"] = call(x, **options)[:, 0]

    stages = not args.logits_only
    logits("uncached", torch.cat([x_train, x_test]), stages=stages)
    _, cache = call(x_train, return_kv_cache=True)
    logits("cached", x_test, stages=stages, kv_cache=cache, x_is_test_only=True)
    logits("cached_int8", x_test, stages=False, kv_cache=cache.quantize(), x_is_test_only=True)
    if stages:
        out |= cache_tensors(cache)
    write_tensors(out, args.output, model=args.model.name, task=args.task)
    gaps = {
        f"{name}_vs_uncached": float((out[f"{name}.logits"] - out["uncached.logits"]).abs().max())
        for name in ("cached", "cached_int8")
    }
    print(json.dumps({"tensors": len(out), **gaps}))


# predict ------------------------------------------------------------------------------


class Recorder:
    """Collects the matrices that really entered and left the network, member by member."""

    def __init__(self) -> None:
        self.parts: dict[tuple[int, str], list[torch.Tensor]] = defaultdict(list)
        self.schemas: dict[int, Any] = {}
        self.logits: dict[int, list[torch.Tensor]] = defaultdict(list)
        self.cleaned: dict[str, list[torch.Tensor]] = defaultdict(list)

    @contextlib.contextmanager
    def watching_inputs(self) -> Iterator[None]:
        """Record each member's table before and after its torch preprocessing steps."""
        preprocess = inference._maybe_run_gpu_preprocessing

        def spy(x: torch.Tensor, gpu_preprocessor: Any, feature_schema: Any, **options: Any) -> Any:
            key, split = id(gpu_preprocessor or feature_schema), options["num_train_rows"]
            if gpu_preprocessor is not None:
                gpu_preprocessor.keep_fitted_cache = True
            before = snapshot(x[:, 0])  # the steps may work in place
            after, self.schemas[key] = preprocess(x, gpu_preprocessor, feature_schema, **options)
            for stage, table in (("encoded", before), ("x", snapshot(after[:, 0]))):
                if split:
                    self.parts[key, f"{stage}_train"] = [table[:split]]
                self.parts[key, f"{stage}_test"].append(table[split:])
            return after, self.schemas[key]

        def create_spy(**options: Any) -> Any:
            self.cleaned["x_train"].append(snapshot(options["X_train"]))
            engine = create_inference_engine(**options)
            engine.iter_outputs = self.watching_outputs(engine.iter_outputs)
            return engine

        with (
            mock.patch.object(inference, "_maybe_run_gpu_preprocessing", spy),
            mock.patch("tabpfn.classifier.create_inference_engine", create_spy),
            mock.patch("tabpfn.regressor.create_inference_engine", create_spy),
        ):
            yield

    def watching_outputs(
        self, iterate: Callable[..., Iterator[Any]]
    ) -> Callable[..., Iterator[Any]]:
        """Wrap an engine's output iterator so that it records the raw logits."""

        def spy(x: np.ndarray, **options: Any) -> Iterator[Any]:
            self.cleaned["x_test"].append(snapshot(x))
            for i, (output, config) in enumerate(iterate(x, **options)):
                self.logits[i].append(snapshot(output))
                yield output, config

        return spy


def to_json(value: Any) -> Any:
    """Turn NumPy and torch values into JSON ones."""
    return value.tolist()


def describe_columns(schema: Any) -> list[dict[str, str]]:
    """List a table's columns in order; the hash column is named fingerprint_0."""
    return [{"name": column.name, "kind": column.modality.value} for column in schema.features]


def describe_encoding(member: Any) -> dict[str, Any]:
    """Report the choices of a member's NumPy steps; indices refer to each step's input."""
    steps = {type(step).__name__: step for step, _ in member.cpu_preprocessor.steps}
    encoder = steps["EncodeCategoricalFeaturesStep"]
    out = {
        "kept_columns": np.flatnonzero(steps["RemoveConstantFeaturesStep"].sel_),
        "appends_original": steps["ReshapeFeatureDistributionsStep"].append_to_original_decision_,
        "column_order": steps["ReshapeFeatureDistributionsStep"].column_order_,
        "recoded_columns": [],
        "category_permutations": list(getattr(encoder, "random_mappings_", {}).values()),
    }
    if encoder.categorical_transformer_ is not None:
        out["recoded_columns"] = encoder.categorical_transformer_.transformers_[0][2]
    if "ShuffleFeaturesStep" in steps:
        out["column_permutation"] = steps["ShuffleFeaturesStep"].index_permutation_
    return out


def describe_target(model: TabPFNRegressor, config: Any) -> tuple[dict[str, Any], Tensors]:
    """Report a regression member's target transform and its borders on the common scale."""
    borders = model.znorm_space_bardist_.borders.cpu().numpy()
    cancelled, descending, moved = transform_borders_one(
        -borders[::-1] if config.flip_target else borders,
        config.target_transform,
        znorm_mean=model.y_train_mean_,
        znorm_std=model.y_train_std_,
        repair_nan_borders_after_transform=(
            model.inference_config_.FIX_NAN_BORDERS_AFTER_TARGET_TRANSFORM
        ),
    )
    fitted = {
        f"{path}.{field}": getattr(step, field)
        for path, step in config.target_transform.get_params().items()
        for field in ("mean_", "std_", "scale_", "lambdas_", "log_means_")
        if hasattr(step, field)
    }
    facts = {"target_fit": fitted, "flip_target": config.flip_target, "descending": descending}
    mask = np.zeros(len(borders) - 1, bool) if cancelled is None else cancelled
    return facts, {"borders": snapshot(moved), "cancelled_buckets": snapshot(mask).byte()}


def dump_members(model: Estimator, recorder: Recorder, folder: Path) -> None:
    """Write members.json (every random choice) and members.safetensors (every matrix).

    Tensors: cleaned.x_{train,test} (the table all members start from) and, under
    `member.i.`: encoded_{train,test} (after the NumPy steps), x_{train,test} and y_train
    (the network's input), logits (its output, before temperature and class order), the
    fitted state of each torch step, and for regression borders and cancelled_buckets.
    """
    tensors = {f"cleaned.{name}": torch.cat(parts) for name, parts in recorder.cleaned.items()}
    members = []
    fitted = model.executor_.ensemble_members if recorder.logits else []  # none: constant target
    for i, member in enumerate(fitted):
        ensemble, config = model.ensemble_preprocessor_, member.config
        key = id(member.gpu_preprocessor or member.feature_schema)
        own = {name: torch.cat(parts) for (k, name), parts in recorder.parts.items() if k == key}
        own |= {"y_train": snapshot(member.y_train), "logits": torch.cat(recorder.logits[i])}
        facts = {
            "preprocessor": dataclasses.asdict(config.preprocess_config),
            "seed": ensemble.pipeline_seeds[i],
            "row_indices": ensemble.subsample_row_indices and ensemble.subsample_row_indices[i],
            "feature_indices": member.feature_indices,
            **describe_encoding(member),
            "outlier_std": config.outlier_removal_std,
            "columns": describe_columns(recorder.schemas[key]),
        }
        pipeline = member.gpu_preprocessor
        for (step, _), state in zip(pipeline.steps, pipeline.fitted_cache) if pipeline else ():
            own |= {f"{type(step).__name__}.{name}": value for name, value in (state or {}).items()}
            if "permutation" in (state or {}):
                facts["column_permutation"] = state["permutation"]
        if isinstance(model, TabPFNClassifier):
            facts["class_permutation"] = config.class_permutation
        else:
            target_facts, target_tensors = describe_target(model, config)
            facts |= target_facts
            own |= target_tensors
        members.append(facts)
        tensors |= {f"member.{i}.{name}": value for name, value in own.items()}
    summary = {
        "inference_config": dataclasses.asdict(model.inference_config_),
        "columns": describe_columns(model.inferred_feature_schema_),
        "classes": getattr(model, "classes_", None),
        "target_mean": getattr(model, "y_train_mean_", None),
        "target_std": getattr(model, "y_train_std_", None),
        "members": members,
    }
    write_tensors(tensors, folder / "members.safetensors")
    (folder / "members.json").write_text(json.dumps(summary, default=to_json) + "\n")


def prediction_frame(model: Estimator, x: pd.DataFrame, quantiles: list[float]) -> pd.DataFrame:
    """Predict: `prediction` and `p_<class>`, or `mean`, `median`, `mode` and `q_<level>`."""
    if isinstance(model, TabPFNClassifier):
        probabilities = model.predict_proba(x)
        columns = {f"p_{label}": p for label, p in zip(model.classes_, probabilities.T)}
        return pd.DataFrame({"prediction": model.classes_[probabilities.argmax(1)], **columns})
    result = model.predict(x, output_type="main", quantiles=quantiles)
    columns = {f"q_{level}": values for level, values in zip(quantiles, result["quantiles"])}
    return pd.DataFrame({name: result[name] for name in ("mean", "median", "mode")} | columns)


def run_predict(args: argparse.Namespace) -> None:
    """Fit the full estimator on one Parquet file and predict another, in row order.

    The defaults are exact (f32, unquantised cache), unlike the package's own. Size limits
    are lifted unless --options sets ignore_pretraining_limits to false. For a comparison
    of final outputs pass --inference-config '{"FINGERPRINT_FEATURE": false}'.
    """
    train, test = pd.read_parquet(args.train), pd.read_parquet(args.test)
    features = [name for name in train.columns if name != args.target]
    missing = {args.target, *args.categorical} - set(train) | set(features) - set(test)
    if missing:
        sys.exit(f"error: columns not found: {sorted(missing)}")
    model = ESTIMATORS[args.task](
        model_path=args.model,
        n_estimators=args.estimators or "auto",
        categorical_features_indices=[features.index(name) for name in args.categorical] or None,
        device=args.device,
        inference_precision=PRECISIONS[args.precision],
        fit_mode=args.fit_mode,
        kv_cache_precision=KV_PRECISIONS[args.kv],
        random_state=args.seed,
        inference_config=args.inference_config,
        **{"ignore_pretraining_limits": True} | args.options,
    )
    if args.dump_members and model.tuning_config is not None:
        sys.exit("error: --dump-members cannot be combined with tuning_config")
    recorder = Recorder()
    with recorder.watching_inputs() if args.dump_members else contextlib.nullcontext():
        model.fit(train[features], train[args.target])
        frame = prediction_frame(model, test[features], args.quantiles)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(args.output, index=False)
    if args.dump_members:
        dump_members(model, recorder, args.dump_members)
    print(json.dumps({"rows": len(frame), "estimators": model.n_estimators_}))


# time ---------------------------------------------------------------------------------


def synthetic_table(rows: int, features: int, classes: int, seed: int) -> tuple[np.ndarray, ...]:
    """Return normal features and a target: balanced classes, or a number if classes is 0."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, features), dtype=np.float32)
    y = x @ generator.standard_normal(features) + generator.standard_normal(rows)
    return x, y.argsort().argsort() * classes // rows if classes else y


def peak_rss_mib() -> float:
    """Return the highest resident memory of this process so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10), 1)


def run_time(args: argparse.Namespace) -> None:
    """Time fit and predict on a synthetic table and report the fastest trial.

    Imports, model loading and a warm-up stay outside the timings; preprocessing is inside.
    With fit_preprocessors the network runs in predict, so compare `total_s`. Which memory
    settings are fastest depends on shape and machine, so all are tried unless --variant
    names one. Peak memory covers the whole process: name the winner to measure it alone.

    --cached-rows predicts again from each fit, for each of those sizes. `cached_s` holds the
    lowest time of each size, and `lowest_fit_s` that of the fit, whichever trial gave it.
    """
    started = time.perf_counter()
    network, _, config, inference_config = load_model(path=args.model, estimator_type=args.task)
    load_seconds, loaded_rss = time.perf_counter() - started, peak_rss_mib()
    classes = args.classes if args.task == "classifier" else 0
    spare_rows = max([args.test_rows, *args.cached_rows])
    x, y = synthetic_table(args.rows + spare_rows, args.features, classes, args.seed)
    on_cuda = args.device.startswith("cuda")

    def timed(action: Callable[[], Any]) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        action()
        if on_cuda:
            torch.cuda.synchronize(args.device)
        return time.perf_counter() - wall, time.process_time() - cpu

    def trial(rows: int, test_rows: int, variant: str) -> dict[str, Any]:
        batched, save_memory = VARIANTS[variant]
        settings.tabpfn.max_batched_estimator_rows = None if batched else 0
        model = ESTIMATORS[args.task](
            model_path=ModelSpecs(network, config, inference_config),
            n_estimators=args.estimators or "auto",
            device=args.device,
            inference_precision=PRECISIONS[args.precision],
            fit_mode=args.fit_mode,
            kv_cache_precision=KV_PRECISIONS[args.kv],
            memory_saving_mode=save_memory,
            enable_torch_compile=args.compile,
            ignore_pretraining_limits=True,
            random_state=args.seed,
            inference_config=args.inference_config,
        )
        predict = model.predict_proba if classes else model.predict
        fit_wall, fit_cpu = timed(lambda: model.fit(x[:rows], y[:rows]))

        def timed_predict(count: int) -> tuple[float, float]:
            return timed(lambda: predict(x[args.rows :][:count]))

        predict_wall, predict_cpu = timed_predict(test_rows)
        cached = {
            size: min(timed_predict(size)[0] for _ in range(args.cached_repeats))
            for size in args.cached_rows
        }
        return {
            "estimators": model.n_estimators_,
            "variant": variant,
            "fit_s": round(fit_wall, 4),
            "predict_s": round(predict_wall, 4),
            "total_s": round(fit_wall + predict_wall, 4),
            "fit_cpu_s": round(fit_cpu, 4),
            "predict_cpu_s": round(predict_cpu, 4),
            "cached_s": cached,
        }

    # A short warm-up is enough on a CPU; kernels compiled or picked per shape need a full one.
    short = args.device == "cpu" and not args.compile
    warm_rows, warm_test_rows = (min(args.rows, 32), 8) if short else (args.rows, args.test_rows)
    trials = []
    warnings.simplefilter("ignore")
    for variant in [args.variant] if args.variant else VARIANTS:
        trial(min(warm_rows, args.warm_rows), warm_test_rows, variant)
        trials += [trial(args.rows, args.test_rows, variant) for _ in range(args.repeats)]
    shown = ("task", "rows", "features", "test_rows", "threads", "device", "precision", "fit_mode")
    report = {name: getattr(args, name) for name in (*shown, "kv", "compile")}
    report |= min(trials, key=lambda result: result["total_s"])
    report |= {
        "all_totals_s": [result["total_s"] for result in trials],
        "lowest_fit_s": min(result["fit_s"] for result in trials),
        "cached_s": {
            size: round(min(result["cached_s"][size] for result in trials), 5)
            for size in args.cached_rows
        },
        "load_s": round(load_seconds, 4),
        "loaded_rss_mib": loaded_rss,
        "peak_rss_mib": peak_rss_mib(),
        "peak_gpu_mib": torch.cuda.max_memory_allocated(args.device) / 2**20 if on_cuda else None,
        "tabpfn": tabpfn.__version__,
        "torch": torch.__version__,
    }
    print(json.dumps(report))


# command line -------------------------------------------------------------------------


def existing_file(text: str) -> Path:
    """Accept only a path that exists: the package would try to download a missing model."""
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    return Path(text).resolve()


def positive(text: str) -> int:
    """Accept only an integer above zero."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    """Declare the three subcommands."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    commands = parser.add_subparsers(required=True)

    def command(name: str, run: Callable[[argparse.Namespace], None]) -> Callable[..., Any]:
        sub = commands.add_parser(name, description=run.__doc__, formatter_class=raw)
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("model", type=existing_file)
        add("--task", choices=list(ESTIMATORS), help="needed for v3.5 only")
        add("--threads", type=positive, default=1)
        if name != "forward":
            modes = ["fit_with_cache", "fit_preprocessors"]
            add("--estimators", type=positive, help="default: the package decides")
            add("--device", default="cpu")
            add("--precision", choices=list(PRECISIONS), default="f32")
            add("--fit-mode", choices=modes, default=modes[0])
            add("--kv", choices=list(KV_PRECISIONS), default="exact", help="package default: int8")
            add("--seed", type=int, default=0)
            add("--inference-config", type=json.loads, help="JSON object of overrides")
        return add

    add = command("forward", run_forward)
    add("arrays", type=existing_file, help=".safetensors or .npz: x_train, y_train, x_test")
    add("output", type=Path)
    add("--logits-only", action="store_true")

    add = command("predict", run_predict)
    add("train", type=existing_file)
    add("test", type=existing_file)
    add("output", type=Path)
    add("--target", required=True)
    add("--categorical", nargs="*", default=[], metavar="COLUMN")
    add("--quantiles", nargs="*", type=float, default=[0.1, 0.5, 0.9])
    add("--options", type=json.loads, default={}, help="JSON object of constructor arguments")
    add("--dump-members", type=Path, metavar="FOLDER", help=dump_members.__doc__)

    add = command("time", run_time)
    for name, default in (("rows", 1000), ("features", 20), ("test-rows", 1000), ("classes", 2)):
        add(f"--{name}", type=positive, default=default)
    add("--repeats", type=positive, default=2, help="trials per variant")
    add("--cached-rows", type=positive, nargs="+", default=[], metavar="ROWS")
    add("--cached-repeats", type=positive, default=4, help="calls per size and fit")
    add("--warm-rows", type=positive, default=10_000, help="the most rows of a warm-up fit")
    add("--variant", choices=list(VARIANTS))
    add("--compile", action="store_true", help="switch on the package's torch.compile path")
    return parser


def main() -> None:
    """Run one subcommand with every thread pool held to --threads."""
    args = build_parser().parse_args()
    torch.set_num_threads(args.threads)
    args.task = resolve_task(args.model, args.task)
    with threadpool_limits(args.threads):
        args.run(args)


if __name__ == "__main__":
    main()
