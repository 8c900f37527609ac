#!/usr/bin/env python3
"""Time explaining a row beside tabpfn-extensions, and loading a model beside fitting it.

Both explainers get the same weights, table, members, threads and number of evaluations, fill in
one reference row, and use their cache. The peer's fastest cache and precision count. The exit
status is 1 if a target is missed: twice the speed for explaining, and ten times for loading.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from speed import WRITE_TABLE, has_bf16, python

import shell

PEER = """
import os
os.environ["TABPFN_DISABLE_TELEMETRY"] = "1"
import json, sys, time, warnings, pandas, tabpfn, torch
from tabpfn_extensions.interpretability.shapiq import get_tabpfn_imputation_explainer
weights, table, cache, precision = sys.argv[1:5]
rows, members, threads, budget, explained = map(int, sys.argv[5:])
warnings.simplefilter("ignore")
torch.set_num_threads(threads)
frame = pandas.read_parquet(table)
x, y = frame.filter(like="x").to_numpy(), frame.y.to_numpy()
model = tabpfn.TabPFNClassifier(
    model_path=weights, device="cpu", n_estimators=members, fit_mode="fit_with_cache",
    kv_cache_precision=cache, ignore_pretraining_limits=True,
    inference_precision=torch.bfloat16 if precision == "bf16" else precision,
).fit(x[:rows], y[:rows])
explainer = get_tabpfn_imputation_explainer(model, x[:rows], index="SV", max_order=1)
seconds = []
for row in x[rows : rows + explained]:
    start = time.perf_counter()
    explainer.explain(row, budget=budget)
    seconds.append(time.perf_counter() - start)
print(json.dumps(min(seconds)))
"""


def main() -> int:
    """Print one line for each comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=lambda text: Path(text).resolve(), help="a classifier")
    defaults = {"rows": 1000, "features": 20, "estimators": 8, "threads": 2, "budget": 512}
    for name, default in {**defaults, "explained": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        table, file = Path(folder) / "table.parquet", shell.quoted(Path(folder) / "model")
        if args.weights is None:
            args.weights = Path(folder) / "full.safetensors"
            python("make_checkpoint.py", args.weights, "--task", "classifier", "--size", "full")
        python("-c", WRITE_TABLE, table, args.rows + args.explained, args.features, 2)
        options = f"weights => {shell.quoted(args.weights)}, estimators => {args.estimators}"
        train = f"(SELECT * EXCLUDE (row) FROM t WHERE row < {args.rows})"
        explain = f"SELECT * FROM tabpfn_explain('m', t, budget => {args.budget}) WHERE row ="
        statements = [
            f"CREATE TABLE t AS SELECT * FROM {shell.quoted(table)}",
            f"SELECT * FROM tabpfn_fit('m', {train}, target => 'y', {options})",
            f"SELECT * FROM tabpfn_save('m', {file})",
            *(f"{explain} {args.rows + row}" for row in range(args.explained)),
        ]
        _, fit, save, *explains = shell.run(statements, args.threads).seconds
        # Like the fit, each load is in a new process and reads the weights.
        load = min(
            shell.run([f"SELECT * FROM tabpfn_load('m', {file})"], args.threads).seconds[0]
            for _ in range(3)
        )
        print(f"fit {fit:.2f} s, save {save:.2f} s, load {load:.2f} s: {fit / load:.1f}x")
        sizes = args.rows, args.estimators, args.threads, args.budget, args.explained
        # Where the processor has bf16, the peer's "auto" is autocast, which can be the slower one.
        peer = min(
            json.loads(python("-c", PEER, args.weights, table, cache, precision, *sizes))
            for cache in ("auto", "int8")
            for precision in (["auto", "bf16"] if has_bf16() else ["auto"])
        )
    ours = min(explains)
    print(f"explain {ours:.2f} s a row, tabpfn-extensions {peer:.2f} s: {peer / ours:.2f}x")
    return int(peer / ours < 2 or fit / load < 10)


if __name__ == "__main__":
    sys.exit(main())
