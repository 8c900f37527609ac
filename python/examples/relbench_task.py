#!/usr/bin/env python3
"""Run one of RelBench's entity tasks, and print its test metrics. Needs `pip install relbench`."""

from __future__ import annotations

import argparse

import datafusion_tabpfn
import pandas as pd
import relbench
from relbench.base import TaskType


def name(text: str) -> str:
    """Return a table's name as SQL reads it, with its capitals kept."""
    return '"' + text.replace('"', '""') + '"'


def literal(text: object) -> str:
    """Return a SQL string. The functions' options take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def main() -> None:
    """Fit on the training and validation rows, and predict the test rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="such as rel-f1, or a folder")
    parser.add_argument("task", help="such as driver-top3")
    parser.add_argument("--weights", default="builtin")
    args = parser.parse_args()
    task = relbench.load_dataset(args.dataset).load_task(args.task)
    if task.task_type == TaskType.BINARY_CLASSIFICATION:
        kind, answer, point = "task => 'classification', positive => 1", "probability", ""
    elif task.task_type == TaskType.REGRESSION:
        kind, answer, point = "task => 'regression'", "prediction", ", point => 'median'"
    else:
        parser.error("the task must be a binary classification or a regression")

    session, tables = datafusion_tabpfn.Session(), task.get_db().table_dict
    for table_name, table in tables.items():
        session.register(name(table_name), table.df)
    for table_name, table in tables.items():
        parents = table.fkey_col_to_pkey_table.items()
        keys = ", ".join(f"{literal(key)}: {literal(name(parent))}" for key, parent in parents)
        options = [literal(name(table_name))]
        options += [f"primary_key => {literal(table.pkey_col)}"] if table.pkey_col else []
        options += [f"time => {literal(table.time_col)}"] if table.time_col else []
        options += [f"foreign_keys => {{{keys}}}"] if keys else []
        session.sql(f"SELECT * FROM tabpfn_relate({', '.join(options)})")

    test = task.get_table("test").df
    session.register("task_train", pd.concat(task.get_table(s).df for s in ("train", "val")))
    session.register("task_test", test.assign(position_in_test=range(len(test))))
    answers = session.sql(f"""
        SET tabpfn.weights = {literal(args.weights)};
        SELECT * FROM tabpfn_fit('m', task_train, target => {literal(task.target_col)}, {kind},
            entity => {literal(name(task.entity_table))}, key => {literal(task.entity_col)},
            time => {literal(task.time_col)}, as_of => {literal(task.dataset.test_timestamp)},
            horizon => INTERVAL '{int(task.timedelta.total_seconds())} seconds');
        SELECT {answer} FROM tabpfn_predict('m', task_test{point}) ORDER BY position_in_test""")
    print(task.evaluate(answers[answer].to_numpy()))


if __name__ == "__main__":
    main()
