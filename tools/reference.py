#!/usr/bin/env python3
"""Time the reference package's fit and predict on a synthetic table, and report the fastest trial.

    reference.py time MODEL --rows 1000 --features 20 --test-rows 1000 --threads 4

MODEL is a local TabPFN-3 or TabPFN-3.5 checkpoint; nothing is ever downloaded.

Imports, model loading and a warm-up stay outside the timings; preprocessing is inside. With
fit_preprocessors the network runs in predict, so compare `total_s`. Which memory settings are
fastest depends on shape and machine, so all are tried unless --variant names one. Peak memory
covers the whole process: name the winner to measure it alone.

--cached-rows predicts again from each fit, for each of those sizes. `cached_s` holds the lowest
time of each size, and `lowest_fit_s` that of the fit, whichever trial gave it.
"""

from __future__ import annotations

import argparse
import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tabpfn
import torch
from tabpfn.base import ModelSpecs
from tabpfn.checkpoint import Checkpoint
from tabpfn.model_loading import load_model
from tabpfn.settings import settings
from threadpoolctl import threadpool_limits

ESTIMATORS = {"classifier": tabpfn.TabPFNClassifier, "regressor": tabpfn.TabPFNRegressor}
PRECISIONS = {"f32": torch.float32, "bf16": torch.bfloat16, "autocast": "autocast"}
KV_PRECISIONS = {"exact": "auto", "int8": "int8"}
FIT_MODES = ["fit_with_cache", "fit_preprocessors"]
# name: (run ensemble members as one batch, use the package's memory-saving mode)
VARIANTS = {
    "plain": (False, False),
    "saving": (False, True),
    "batched": (True, False),
    "batched-saving": (True, True),
}
MOST_WARM_ROWS = 10_000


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


def measure(args: argparse.Namespace) -> dict[str, Any]:
    """Run the trials, and return the report."""
    network, _, config, inference_config = load_model(path=args.model, estimator_type=args.task)
    classes = 2 if args.task == "classifier" else 0
    spare_rows = max([args.test_rows, *args.cached_rows])
    x, y = synthetic_table(args.rows + spare_rows, args.features, classes, 0)
    on_cuda = args.device.startswith("cuda")

    def timed(action: Callable[[], Any]) -> float:
        started = time.perf_counter()
        action()
        if on_cuda:
            torch.cuda.synchronize(args.device)
        return time.perf_counter() - started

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
            random_state=0,
        )
        predict = model.predict_proba if classes else model.predict

        def timed_predict(count: int) -> float:
            return timed(partial(predict, x[args.rows :][:count]))

        fit_seconds = timed(partial(model.fit, x[:rows], y[:rows]))
        predict_seconds = timed_predict(test_rows)
        return {
            "estimators": model.n_estimators_,
            "variant": variant,
            "fit_s": round(fit_seconds, 4),
            "predict_s": round(predict_seconds, 4),
            "total_s": round(fit_seconds + predict_seconds, 4),
            "cached_s": {
                size: min(timed_predict(size) for _ in range(args.cached_repeats))
                for size in args.cached_rows
            },
        }

    # A short warm-up is enough on a CPU; kernels compiled or picked per shape need a full one.
    short = args.device == "cpu" and not args.compile
    warm_rows, warm_test_rows = (min(args.rows, 32), 8) if short else (args.rows, args.test_rows)
    trials = []
    for variant in [args.variant] if args.variant else VARIANTS:
        trial(min(warm_rows, MOST_WARM_ROWS), warm_test_rows, variant)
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
        "peak_rss_mib": peak_rss_mib(),
        "peak_gpu_mib": torch.cuda.max_memory_allocated(args.device) / 2**20 if on_cuda else None,
        "tabpfn": tabpfn.__version__,
        "torch": torch.__version__,
    }
    return report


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


def main() -> None:
    """Print the report as JSON, with every thread pool held to --threads."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    add = parser.add_argument
    add("command", choices=["time"])
    add("model", type=existing_file)
    add("--task", choices=list(ESTIMATORS), help="needed for v3.5 only")
    for name, default in (("rows", 1000), ("features", 20), ("test-rows", 1000), ("threads", 1)):
        add(f"--{name}", type=positive, default=default)
    add("--estimators", type=positive, help="default: the package decides")
    add("--device", default="cpu")
    add("--precision", choices=list(PRECISIONS), default="f32")
    add("--fit-mode", choices=FIT_MODES, default=FIT_MODES[0])
    add("--kv", choices=list(KV_PRECISIONS), default="exact", help="package default: int8")
    add("--variant", choices=list(VARIANTS))
    add("--compile", action="store_true", help="switch on the package's torch.compile path")
    add("--repeats", type=positive, default=2, help="trials per variant")
    add("--cached-rows", type=positive, nargs="+", default=[], metavar="ROWS")
    add("--cached-repeats", type=positive, default=4, help="calls per size and fit")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    args.task = resolve_task(args.model, args.task)
    warnings.simplefilter("ignore")
    with threadpool_limits(args.threads):
        print(json.dumps(measure(args)))


if __name__ == "__main__":
    main()
