#!/usr/bin/env python3
"""Part a suite of tables into one to choose weights on and one to report them on.

Within each kind of task the tables are sorted by their rows and dealt in turn, the smallest to
`choose`. Both are suites of their own for benches/accuracy.py.
"""

from __future__ import annotations

import argparse
import csv
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder with index.csv and baselines.csv")
    parser.add_argument("output", type=Path, help="gets the folders choose and report")
    args = parser.parse_args()
    tables = list(csv.DictReader((args.suite / "index.csv").read_text().splitlines()))
    tables.sort(key=lambda table: (int(table["rows"]), table["name"]))
    kinds = [
        [t for t in tables if t["task"] == task] for task in sorted({t["task"] for t in tables})
    ]
    for turn, half in enumerate(("choose", "report")):
        folder, dealt = args.output / half, [table for kind in kinds for table in kind[turn::2]]
        folder.mkdir(parents=True)
        with (folder / "index.csv").open("w", newline="") as index:
            writer = csv.DictWriter(index, list(tables[0]))
            writer.writeheader()
            writer.writerows(dealt)
        for file in ("baselines.csv", *(f"{table['name']}.parquet" for table in dealt)):
            (folder / file).symlink_to((args.suite / file).resolve())
        print(f"{half}:", ", ".join(table["name"] for table in dealt))
