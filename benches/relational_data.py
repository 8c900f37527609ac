"""Reads the layout of a benchmark database, and writes the SQL that opens it.

A database is a folder with db/TABLE.parquet and tasks/TASK/{train,val,test}.parquet. Its keys and
tasks are described by schema.json or else, as in RelBench's cache, by the files' own metadata.

schema.json holds "val_cutoff", "test_cutoff", "tables" (each with "primary_key", "time_column" and
"foreign_keys", a map from column to table) and "tasks" (each with "entity_table", "entity_column",
"time_column", "target_column", "horizon_days" and "type", which is "binary" or "regression").
"""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shell
from shell import quoted

SPLITS = ("train", "val", "test")
# RelBench's files do not hold its cutoffs. For any other database, a split's first time stands in.
RELBENCH_CUTOFFS = {
    "rel-amazon": ("2015-10-01", "2016-01-01"),
    "rel-avito": ("2015-05-08", "2015-05-14"),
    "rel-event": ("2012-11-21", "2012-11-29"),
    "rel-f1": ("2005-01-01", "2010-01-01"),
    "rel-hm": ("2020-09-07", "2020-09-14"),
    "rel-stack": ("2020-10-01", "2021-01-01"),
    "rel-trial": ("2020-01-01", "2021-01-01"),
}


@dataclass
class Task:
    """One task, with the database that it is about."""

    root: Path
    name: str
    tables: dict[str, Any]
    cutoffs: dict[str, str]  # for "val" and "test"
    entity: str
    key: str
    time: str
    target: str
    horizon_days: int
    binary: bool

    def file(self, split: str) -> Path:
        """Return the file of one split's rows."""
        return self.root / "tasks" / self.name / f"{split}.parquet"

    def rows(self, known: tuple[str, ...], unknown: tuple[str, ...] = ()) -> str:
        """Return a query of the rows of some splits, with labels for the known ones alone."""
        key, time, target = map(identifier, (self.key, self.time, self.target))
        parts = [
            f"SELECT {key}, {time}, {target if split in known else 'NULL'} AS {target} "
            f"FROM {quoted(self.file(split))}"
            for split in known + unknown
        ]
        return f"({' UNION ALL '.join(parts)})"

    def options(self) -> str:
        """Return the options that tabpfn_flatten and tabpfn_fit share."""
        return (
            f"entity => {quoted(identifier(self.entity))}, key => {quoted(self.key)}, "
            f"time => {quoted(self.time)}, target => {quoted(self.target)}, "
            f"horizon => INTERVAL '{self.horizon_days} days'"
        )

    def flattened(self, options: str) -> str:
        """Return the call that flattens all three splits, with the test labels out of sight."""
        return f"tabpfn_flatten({self.rows(SPLITS[:2], SPLITS[2:])}, {self.options()}, {options})"

    def declarations(self, until: str | None = None) -> list[str]:
        """Return the statements that name and declare the tables, less any rows after a time."""
        views, relations = [], []
        for name, table in self.tables.items():
            key, time = table["primary_key"], table["time_column"]
            source = quoted(self.root / "db" / f"{name}.parquet")
            cut = f" WHERE {identifier(time)} <= {quoted(until)}" if time and until else ""
            views.append(f"CREATE VIEW {identifier(name)} AS SELECT * FROM {source}{cut}")
            parents = ", ".join(
                f"{quoted(column)}: {quoted(identifier(parent))}"
                for column, parent in table["foreign_keys"].items()
            )
            options = [quoted(identifier(name))]
            options += [f"primary_key => {quoted(key)}"] if key else []
            options += [f"time => {quoted(time)}"] if time else []
            options += [f"foreign_keys => {{{parents}}}"] if parents else []
            relations.append(f"SELECT * FROM tabpfn_relate({', '.join(options)})")
        return views + relations


def identifier(name: str) -> str:
    """Return a quoted SQL name."""
    return '"' + name.replace('"', '""') + '"'


def load(root: Path) -> list[Task]:
    """Return the tasks of one database."""
    if not (root / "schema.json").is_file():
        return load_relbench(root)
    schema = json.loads((root / "schema.json").read_text())
    cutoffs = {split: schema[f"{split}_cutoff"] for split in SPLITS[1:]}
    parts = ("entity_table", "entity_column", "time_column", "target_column", "horizon_days")
    tasks = []
    for name, task in schema["tasks"].items():
        entity, key, time, target, days = (task[part] for part in parts)
        binary = task["type"] == "binary"
        tasks.append(
            Task(root, name, schema["tables"], cutoffs, entity, key, time, target, days, binary)
        )
    return tasks


def load_relbench(root: Path) -> list[Task]:
    """Return the entity tasks. RelBench spaces their times one horizon apart from each cutoff."""
    import pyarrow.parquet as pq

    def described(file: Path) -> dict[str, Any]:
        metadata = pq.read_schema(file).metadata
        names = {"primary_key": b"pkey_col", "time_column": b"time_col"}
        names["foreign_keys"] = b"fkey_col_to_pkey_table"
        return {ours: json.loads(metadata[theirs]) for ours, theirs in names.items()}

    tables = {file.stem: described(file) for file in sorted(root.glob("db/*.parquet"))}
    tasks = []
    for folder in sorted(file.parent for file in root.glob("tasks/*/test.parquet")):
        layout = described(folder / "train.parquet")
        rows = {split: pq.read_table(folder / f"{split}.parquet") for split in SPLITS}
        time, keys = layout["time_column"], layout["foreign_keys"]
        targets = [name for name in rows["train"].column_names if name not in (time, *keys)]
        if len(keys) != 1 or len(targets) != 1:
            continue  # a recommendation task
        times = {split: sorted(rows[split][time].unique().to_pylist()) for split in SPLITS}
        grid = times["train"] + times["val"]
        days = min(later - earlier for earlier, later in zip(grid, grid[1:])).days
        firsts = [str(times[split][0]) for split in SPLITS[1:]]
        cutoffs = dict(zip(SPLITS[1:], RELBENCH_CUTOFFS.get(root.resolve().name, firsts)))
        binary = set(rows["train"][targets[0]].unique().to_pylist()) <= {0, 1}
        [(key, entity)] = keys.items()
        tasks.append(
            Task(root, folder.name, tables, cutoffs, entity, key, time, targets[0], days, binary)
        )
    return tasks


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Task]]:
    """Add the arguments that all the relational scripts take, and return the chosen tasks."""
    parser.add_argument("databases", type=Path, nargs="+", help="folders with db/ and tasks/")
    parser.add_argument("--task", action="append", help="only this task; may be repeated")
    parser.add_argument("--shell", type=Path, default=shell.SHELL, help="the tabpfn-sql to run")
    args = parser.parse_args()
    shell.SHELL = args.shell
    tasks = [task for root in args.databases for task in load(root)]
    tasks = [task for task in tasks if not args.task or task.name in args.task]
    if not tasks:
        parser.error("no task was found")
    return args, tasks


def metric(task: Task, truth: Any, predicted: Any) -> float:
    """Return AUROC in percent, or the mean absolute error."""
    from sklearn.metrics import mean_absolute_error, roc_auc_score

    if task.binary:
        return 100 * float(roc_auc_score(truth, predicted))
    return float(mean_absolute_error(truth, predicted))
