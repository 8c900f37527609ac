#!/usr/bin/env python3
"""Compare students with their teachers on a suite of tables, with default options.

tools/score.py describes the suite's layout, the protocol and the ratio of errors.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import shell

sys.path.insert(0, str(shell.ROOT / "tools"))
import score  # noqa: E402

KINDS = ["mlp", "trees"]
# Distilling is slow, so each table holds out one fold only.
FOLD = 0


def statements(table: Path, task: str, output: Path) -> list[str]:
    """Return the statements that fit a teacher, distil it, and predict a held-out fold."""
    train, test = (
        f"(SELECT * EXCLUDE (fold) FROM {shell.quoted(table)} WHERE fold {side} {FOLD})"
        for side in ("<>", "=")
    )
    answer, option = (
        ("prediction", "") if task == "regression" else ("probabilities", ", probabilities => true")
    )

    def copy(query: str, name: str) -> str:
        return f"COPY ({query}) TO {shell.quoted(output / f'{table.stem}.{FOLD}.{name}.parquet')}"

    return [
        # One partition keeps the rows in their order.
        "SET datafusion.execution.target_partitions = 1",
        f"SELECT * FROM tabpfn_fit('teacher', {train}, target => 'target')",
        *(
            copy(
                f"SELECT * FROM tabpfn_distill('{kind}', 'teacher', kind => '{kind}')",
                f"{kind}.report",
            )
            for kind in KINDS
        ),
        *(
            copy(f"SELECT target, {answer} FROM tabpfn_predict('{model}', {test}{option})", model)
            for model in ["teacher", *KINDS]
        ),
    ]


def measure(table: Path, task: str, output: Path) -> list[dict[str, object]]:
    """Return each student's error beside its teacher's, and how closely it follows."""
    rows = pd.read_parquet(table, columns=["target", "fold"])
    truth, labels = score.encode_target(task, rows["target"])
    held, stem = (rows["fold"] == FOLD).to_numpy(), output / f"{table.stem}.{FOLD}"
    answers = {
        model: score.read_predictions(Path(f"{stem}.{model}.parquet"), rows["target"][held], labels)
        for model in ["teacher", *KINDS]
    }
    taught = answers["teacher"]
    spread = np.square(taught - taught.mean(axis=0)).sum()
    reports = {kind: pd.read_parquet(f"{stem}.{kind}.report.parquet").iloc[0] for kind in KINDS}
    return [
        {
            "kind": kind,
            "table": table.stem,
            "error": score.error(task, truth[held], answers[kind]),
            "teacher": score.error(task, truth[held], taught),
            "pad": score.ratio_pad(task, truth),
            "fidelity": reports[kind]["fidelity"],
            "held_out_fidelity": 1 - np.square(answers[kind] - taught).sum() / spread,
            "seconds": reports[kind]["seconds"],
        }
        for kind in KINDS
    ]


def main() -> None:
    """Run every table, then print each kind's results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder with index.csv")
    parser.add_argument("output", type=Path, help="a folder for the predictions")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--under", type=int, help="only the tables with fewer rows than this")
    args = parser.parse_args()

    results = []
    index = pd.read_csv(args.suite / "index.csv")
    for name, task, rows in index[["name", "task", "rows"]].to_numpy():
        if args.under is None or rows < args.under:
            case = (args.suite / f"{name}.parquet", task, args.output)
            shell.run(statements(*case), args.threads)
            results += measure(*case)
            print(f"{name} is done", file=sys.stderr, flush=True)

    for kind, own in pd.DataFrame(results).groupby("kind"):
        tables = own.drop(columns="kind").set_index("table")
        ratio = score.compare(tables["error"], tables["teacher"], tables["pad"])["error_ratio"]
        plain = tables["error"] / tables["teacher"]
        print(
            tables.drop(columns="pad").assign(ratio=plain).to_string(float_format="{:.4g}".format)
        )
        print(f"{kind}: error ratio {np.exp(np.log(plain).mean()):.3f}, padded {ratio:.3f}")
        medians = tables[["fidelity", "held_out_fidelity", "seconds"]].median()
        print("medians:", ", ".join(f"{name} {value:.3f}" for name, value in medians.items()), "\n")


if __name__ == "__main__":
    main()
