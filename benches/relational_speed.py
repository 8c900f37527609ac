#!/usr/bin/env python3
"""Time tabpfn_flatten beside fastdfs, in CPU seconds on one thread, and compare peak memory.

Ours is the whole process: starting, declaring the tables, and holding the features of all three
splits in a table. fastdfs's time leaves out Python's start and imports. The best of three runs
counts on both sides. Run this in the environment that relational_dfs.py describes.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from relational_data import SPLITS, Task, identifier, parse

import shell
from shell import quoted

RUNS = 3


def ours(task: Task, options: str) -> tuple[float, float]:
    """Return the CPU seconds and peak MiB of one run."""
    statements = [
        *task.declarations(task.cutoffs["test"]),
        f"CREATE TABLE f AS SELECT * FROM {task.flattened(options)}",
    ]
    run = shell.run(statements, 1)
    return run.cpu_seconds, run.peak_mib


def theirs(task: Task, depth: int) -> tuple[float, float]:
    """Return fastdfs's CPU seconds and peak MiB in one run."""
    script = Path(__file__).with_name("relational_dfs.py")
    command = [sys.executable, script, task.root, "--task", task.name, "--depth", depth]
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        seconds = float(child.stdout.read())
        return seconds, os.wait4(child.pid, 0)[2].ru_maxrss / 1024


def repeated(task: Task, copies: int, folder: Path) -> Task:
    """Write the database with each row several times over, each copy under keys of its own."""
    larger, statements = dataclasses.replace(task, root=folder), []
    files = {
        Path("db", f"{name}.parquet"): [*filter(None, [t["primary_key"], *t["foreign_keys"]])]
        for name, t in task.tables.items()
    }
    files |= {task.file(split).relative_to(task.root): [task.key] for split in SPLITS}
    for file, keys in files.items():
        names = [identifier(key) for key in keys]
        renamed = ", ".join(f"CAST({name} AS TEXT) || '-' || value AS {name}" for name in names)
        source = f"{quoted(task.root / file)} AS t, range({copies})"
        statements.append(
            f"COPY (SELECT t.* REPLACE ({renamed}) FROM {source}) TO {quoted(folder / file)}"
        )
    shell.run(statements, 1)
    return larger


def main() -> None:
    """Print a line for each task and set of primitives."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--alone", action="store_true", help="leave fastdfs out")
    parser.add_argument("--copies", type=int, help="repeat every table and task so many times")
    args, tasks = parse(parser)
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            task = repeated(task, args.copies, Path(folder)) if args.copies else task
            reference = None if args.alone else min(theirs(task, args.depth) for _ in range(RUNS))
            if reference:
                print(f"{task.name}, fastdfs: {reference[0]:.2f} s, {reference[1]:.0f} MiB")
            for primitives in ("classic", "default"):
                options = f"depth => {args.depth}, primitives => '{primitives}'"
                seconds, peak = min(ours(task, options) for _ in range(RUNS))
                line = f"{task.name}, {primitives}: {seconds:.2f} s, {peak:.0f} MiB"
                if reference:
                    line += (
                        f"; {reference[0] / seconds:.0f}x, {peak / reference[1]:.0%} of the memory"
                    )
                print(line, flush=True)


if __name__ == "__main__":
    main()
