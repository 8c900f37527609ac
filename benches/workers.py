#!/usr/bin/env python3
"""Time one one-thread worker against two, on loopback, and measure what spreading costs.

It needs a shell built with `--features distributed`. The exit status is 1 if two workers are under
1.7 times as fast as one.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import shell

TARGET = 1.7
TABLE = "features => 20, seed => 3"


@contextmanager
def worker() -> Iterator[str]:
    """Run a worker, and yield its address."""
    command = [str(shell.SHELL), "worker", "--threads", "1", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.kill()


def coordinate(statements: list[str], workers: list[str]) -> shell.Run:
    """Run the statements on these workers, if any."""
    return shell.run(statements, 1, ["--workers", ",".join(workers)] if workers else [])


def main() -> int:
    """Print a row for each function, and then the costs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="to predict, of 20 features")
    rows = parser.parse_args().rows
    predict = "SELECT max(prediction) FROM tabpfn_predict('m', (SELECT * FROM t LIMIT {}))"
    prepare = [
        f"CREATE TABLE t AS SELECT * FROM tabpfn_synthetic(rows => {rows}, {TABLE})",
        "CREATE MODEL m OPTIONS (target = 'target') AS SELECT * FROM t LIMIT 1000",
        # The first of these takes the model to both workers.
        *[predict.format(384)] * 2,
    ]
    series = """(SELECT value / 200 AS id, value % 200 AS step, sin(value) + value % 7 AS y
                 FROM generate_series(0, 19999))"""
    queries = {
        f"Predict {rows:,} rows": predict.format(rows),
        "Explain 30 rows": "SELECT max(score) FROM tabpfn_explain('m', (SELECT * FROM t LIMIT 30))",
        "Forecast 100 series": f"""SELECT max(prediction) FROM tabpfn_forecast(
            {series}, time => 'step', target => 'y', series => ['id'], horizon => 12)""",
    }
    with worker() as first, worker() as second:
        setups: list[list[str]] = [[], [first], [first, second]]
        runs = [coordinate([*prepare, *queries.values()], each).seconds for each in setups]
        idle, busy = (
            coordinate(prepare + [predict.format(rows)] * count, setups[2]).cpu_seconds
            for count in (0, 2)
        )

    print("| Query | No worker | One | Two | Speed-up |")
    speedups = []
    for name, alone, one, two in zip(queries, *(run[len(prepare) :] for run in runs)):
        speedups.append(one / two)
        print(f"| {name} | {alone:.2f} s | {one:.2f} s | {two:.2f} s | {one / two:.2f}x |")
    print(f"taking the model to the workers: {runs[2][2] - runs[2][3]:.3f} s")
    print(f"the coordinator's processor: {1e6 * (busy - idle) / (2 * rows):.1f} us a row")
    return int(min(speedups) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
