#!/usr/bin/env python3
"""Time every function with the built-in weights, through the shell, Python and the Rust API.

The table is a Parquet file with a two-class `target`, such as one of the accuracy suite. Each
function runs on its first --rows, and on ten times as many; series, treatments and related tables
are cut from the same rows. Then come the latencies, and a predict of 100,000 rows through the shell
and Python. It needs the Python package and CatBoost. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datafusion_tabpfn
import pyarrow as pa
import pyarrow.parquet as pq
from catboost import CatBoostClassifier

import shell

THREADS = 2
FIT = "target => 'target'"
LABELS = "entity => 'people', events => 'events', label => 'count(*) > 1'"
CALLS = {
    "fit": f"tabpfn_fit('m', t, {FIT})",
    "predict": "tabpfn_predict('m', t)",
    "evaluate, half the rows": "tabpfn_evaluate('m', half)",
    "evaluate, by folds": f"tabpfn_evaluate(t, {FIT})",
    "explain, a row in 500": "tabpfn_explain('m', few)",
    "importance": "tabpfn_importance('m', t)",
    "neighbors": "tabpfn_neighbors('m', t)",
    "embed": "tabpfn_embed('m', t)",
    "save": "tabpfn_save('m', {file})",
    "load": "tabpfn_load('m', {file})",
    "distill": "tabpfn_distill('student', 'm')",
    "predict, student": "tabpfn_predict('student', t)",
    "forecast": "tabpfn_forecast(series, time => 'step', target => 'y', series => ['id'], "
    "horizon => 12)",
    "uplift": f"tabpfn_uplift(trial, t, {FIT}, treatment => 'treated', positive => {{positive}})",
    "impute, one column": "tabpfn_impute(gaps, columns => ['target'])",
    "labels": f"tabpfn_labels({LABELS}, horizon => INTERVAL '30 days')",
    "flatten": "tabpfn_flatten((SELECT id, DATE '2021-01-01' AS time FROM people), "
    "entity => 'people')",
}


def timed(action: Callable[[], object]) -> float:
    """Return the seconds that it takes."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def through_both(prepare: list[str], queries: list[str]) -> list[list[float]]:
    """Return each query's seconds through the shell, and through Python."""
    session = datafusion_tabpfn.Session(threads=THREADS)
    session.sql(";".join(prepare))
    in_python = [timed(partial(session.sql, query)) for query in queries]
    # A table takes every row without printing it.
    kept = [f"CREATE OR REPLACE TABLE result AS {query}" for query in queries]
    return [shell.run(prepare + kept, THREADS).seconds[len(prepare) :], in_python]


def time_functions(table: pa.Table, folder: Path, api: list[str]) -> list[dict[str, float]]:
    """Return the functions' seconds through each interface."""
    file = folder / "table.parquet"
    pq.write_table(table, file)
    number = next(field.name for field in table.schema if pa.types.is_primitive(field.type))
    prepare = [
        f"CREATE TABLE t AS SELECT * FROM {shell.quoted(file)}",
        "CREATE TABLE numbered AS SELECT *, CAST(row_number() OVER () - 1 AS BIGINT) AS n FROM t",
        f"CREATE TABLE half AS SELECT * FROM t LIMIT {len(table) // 2}",
        f"CREATE TABLE few AS SELECT * FROM t LIMIT {len(table) // 500}",
        f"""CREATE TABLE series AS
            SELECT n / 200 AS id, n % 200 AS step, "{number}" AS y FROM numbered""",
        "CREATE TABLE trial AS SELECT * EXCLUDE (n), n % 2 = 0 AS treated FROM numbered",
        """CREATE TABLE gaps AS SELECT * EXCLUDE (n, target),
           CASE WHEN n % 5 > 0 THEN target END AS target FROM numbered""",
        "CREATE TABLE people AS SELECT DISTINCT n / 20 AS id FROM numbered",
        """CREATE TABLE events AS SELECT * EXCLUDE (n), n / 20 AS person,
           CAST(CAST(18262 + n * 37 % 365 AS INT) AS DATE) AS happened FROM numbered""",
        "SELECT * FROM tabpfn_relate('people', primary_key => 'id')",
        """SELECT * FROM tabpfn_relate('events', time => 'happened',
                                       foreign_keys => {'person': 'people'})""",
    ]
    values = {"file": shell.quoted(folder / "model"), "positive": shell.quoted(table["target"][0])}
    queries = [f"SELECT * FROM {call.format(**values)}" for call in CALLS.values()]
    columns = [dict(zip(CALLS, seconds)) for seconds in through_both(prepare, queries)]
    lines = subprocess.check_output([*api, str(file), number], cwd=shell.ROOT, text=True)
    in_rust = (line.split("\t") for line in lines.splitlines())
    return [*columns, {name: float(seconds) for name, seconds in in_rust}]


def check_latencies(folder: Path) -> bool:
    """Print the figures that have targets, and return whether those are met."""
    script = [str(shell.SHELL), "--threads", str(THREADS), "-q", "-f", "sql/quickstart.sql"]
    start = partial(subprocess.check_output, script, cwd=shell.ROOT)
    first = statistics.median(timed(start) for _ in range(5))
    print(f"sql/quickstart.sql from the start of the process: {first:.3f} s")

    session, file = datafusion_tabpfn.Session(threads=THREADS), folder / "synthetic.parquet"
    table = session.sql("SELECT * FROM tabpfn_synthetic(rows => 100000, features => 20)")
    pq.write_table(table, file)
    prepare = [f"CREATE TABLE t AS SELECT * FROM {shell.quoted(file)}"] + [
        f"CREATE TABLE {name} AS SELECT * FROM t LIMIT {rows}"
        for name, rows in (("train", 1000), ("one", 1))
    ]
    prepare.append(f"SELECT * FROM tabpfn_fit('m', train, {FIT})")
    both = [f"SELECT * FROM tabpfn_predict(train, train, {FIT})"] * 3
    x = table.slice(0, 1000).to_pandas()
    y = x.pop("target")
    trees = CatBoostClassifier(thread_count=THREADS, verbose=0, allow_writing_files=False)
    # In turns, so that a slow spell of the machine falls on both.
    ours = theirs = float("inf")
    for _ in range(5):
        ours = min(ours, *shell.run(prepare + both, THREADS).seconds[-len(both) :])
        theirs = min(theirs, *(timed(lambda: trees.fit(x, y).predict_proba(x)) for _ in both))
    print(f"fit plus predict, 1,000 x 20: {ours:.2f} s; default CatBoost {theirs:.2f} s")

    session.sql(";".join(prepare))
    one_row = partial(session.sql, "SELECT prediction FROM tabpfn_predict('m', one)")
    row = statistics.median(timed(one_row) for _ in range(300))
    print(f"one cached row through SQL: {1000 * row:.2f} ms")
    [in_shell], [in_python] = through_both(prepare, ["SELECT * FROM tabpfn_predict('m', t)"])
    print(f"100,000 rows: {in_shell:.2f} s in the shell, {in_python:.2f} s in Python")
    return first < 0.5 and ours < min(1, theirs) and row < 0.003 and in_python < 1.05 * in_shell


def main() -> int:
    """Print a row for each function."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--api", type=str.split, default="cargo bench --quiet --bench api --")
    args = parser.parse_args()
    table = pq.read_table(args.table)
    table = table.select([name for name in table.column_names if name != "fold"])
    if len(table) < 10 * args.rows:
        parser.error(f"the table needs {10 * args.rows} rows")
    with tempfile.TemporaryDirectory() as folder:
        columns = []
        for rows in (args.rows, 10 * args.rows):
            columns += time_functions(table.slice(0, rows), Path(folder), args.api)
        print("| Seconds | Shell | Python | Rust | Ten times: shell | Python | Rust |")
        for name in CALLS:
            cells = (f"{column[name]:.3f}" if name in column else "" for column in columns)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        return int(not check_latencies(Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
