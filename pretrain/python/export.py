#!/usr/bin/env python3
"""Write weights that hold both tasks as the two checkpoints that the reference package loads."""

from __future__ import annotations

import argparse
from pathlib import Path

from networks import SHIPPED, TASKS, Networks
from tabpfn.checkpoint import save_as_safetensors

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", type=Path, default=SHIPPED)
    args = parser.parse_args()
    networks = Networks.load(args.weights)
    for task, name in zip(TASKS, ("classifier", "regressor")):
        # The reference package reads its row limit from the "v3".
        path = args.folder / f"builtin-v3-{name}.safetensors"
        save_as_safetensors(networks.checkpoint(task), path)
        print(path)
