#!/usr/bin/env python3
"""Flatten a task with fastdfs, prepared as RDBLearn and TabPFN-REL prepare it, on one thread.

Prints the CPU seconds from opening the files to holding the features of all three splits. Needs an
environment of its own: pip install fastdfs==1.2 lightgbm==4.7.0 "setuptools<81"
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TQDM_DISABLE="1")
warnings.simplefilter("ignore")

import fastdfs  # noqa: E402
import pandas as pd  # noqa: E402
from fastdfs import transform  # noqa: E402
from loguru import logger  # noqa: E402
from relational_data import SPLITS, Task, parse  # noqa: E402

DAY_NANOS = 86_400e9
logger.remove()


def read(path: Path) -> Any:
    """Return a Parquet file with its times in nanoseconds."""
    frame = pd.read_parquet(path)
    return frame.astype({name: "datetime64[ns]" for name in frame.select_dtypes("datetime")})


def key_text(column: Any) -> Any:
    """Return keys as the text that fastdfs wants. Integers with NULLs reach pandas as floats."""
    if pd.api.types.is_float_dtype(column):
        column = column.astype("Int64")
    return column.astype(str).where(column.notna(), None)


def database(task: Task, labels: Any) -> Any:
    """Return the tables up to the test cutoff, with the past labels as one more."""
    specs, tables = dict(task.tables), {}
    for name, spec in specs.items():
        frame = read(task.root / "db" / f"{name}.parquet")
        if spec["time_column"]:
            frame = frame[frame[spec["time_column"]] <= pd.Timestamp(task.cutoffs["test"])]
        tables[name] = frame.reset_index(drop=True)
    tables["past_labels"] = labels[[task.key, task.time, task.target]]
    specs["past_labels"] = dict(
        primary_key=None, time_column=task.time, foreign_keys={task.key: task.entity}
    )
    for name, spec in specs.items():
        keys = filter(None, [spec["primary_key"], *spec["foreign_keys"]])
        tables[name] = tables[name].assign(**{key: key_text(tables[name][key]) for key in keys})
    related = fastdfs.create_rdb(
        tables,
        primary_keys={name: s["primary_key"] for name, s in specs.items() if s["primary_key"]},
        time_columns={name: s["time_column"] for name, s in specs.items() if s["time_column"]},
        foreign_keys=[
            (name, column, parent, specs[parent]["primary_key"])
            for name, spec in specs.items()
            for column, parent in spec["foreign_keys"].items()
        ],
    )
    per_table = (
        transform.FeaturizeDatetime(features=["epochtime"]),
        transform.FilterColumn(drop_dtypes=["text"]),
        transform.CanonicalizeTypes(),
    )
    steps = [transform.HandleDummyTable(), transform.FillMissingPrimaryKey()]
    steps += map(transform.RDBTransformWrapper, per_table)
    return transform.RDBTransformPipeline(steps)(related)


def flatten(task: Task, depth: int) -> Any:
    """Return the key, time and features of all three splits, with instants as ages in days."""
    parts = [read(task.file(split)) for split in SPLITS]
    rows = pd.concat(parts, ignore_index=True)
    related = database(task, pd.concat(parts[:2], ignore_index=True))
    anchors = pd.DataFrame({task.key: key_text(rows[task.key]), task.time: rows[task.time]})
    link = {task.key: f"{task.entity}.{task.tables[task.entity]['primary_key']}"}
    with tempfile.TemporaryDirectory() as scratch:  # fastdfs never deletes its DuckDB file
        config = fastdfs.DFSConfig(
            max_depth=depth,
            engine_path=str(Path(scratch) / "dfs.db"),
            dfs2sql_threads=1,
            dfs2sql_memory_limit="2GB",
        )
        wide = fastdfs.compute_dfs_features(related, anchors, link, task.time, config)
    now = rows[task.time].astype("int64").astype(float)
    columns = {task.key: rows[task.key], task.time: rows[task.time]}
    for name in wide.columns.drop([task.key, task.time]):
        if "_epochtime" not in name:
            columns[name] = wide[name]
        elif "STD(" not in name:
            columns[name] = (now - wide[name].astype(float)) / DAY_NANOS
    return pd.DataFrame(columns)


def main() -> None:
    """Flatten each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=2)
    args, tasks = parse(parser)
    for task in tasks:
        started = time.process_time()
        flatten(task, args.depth)
        print(time.process_time() - started, flush=True)


if __name__ == "__main__":
    main()
