#!/usr/bin/env python3
"""Record a parity case of the bare network, and print how far half precision moves the reference.

    half_precision.py MODEL FOLDER DEVICE

The case holds the reference's logits in f32 on the CPU. The JSON printed holds its largest error
on the same rows under autocast on DEVICE.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import parity
import reference
import torch
from tabpfn.model_loading import load_model


@torch.inference_mode()
def main(model: Path, folder: Path, device: torch.device) -> None:
    """Write the case and print the errors."""
    task = reference.resolve_task(model, None)
    case = parity.record_network(model, task)
    facts = {"checkpoint": str(model), "task": task, "tolerance": 1e-3}
    parity.write_case(folder / f"{model.stem}.{task}.network", facts, case)

    network = load_model(path=model, estimator_type=task)[0].to(device)
    x, y = torch.cat([case["x_train"], case["x_test"]]).to(device), case["y_train"].to(device)
    errors = {}
    for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
        with torch.autocast(device.type, dtype):
            logits = network(x[:, None].clone(), y, task_type=parity.TASKS[task])[:, 0]
        expected = case["logits"]
        errors[name] = float((logits.float().cpu()[:, : expected.shape[1]] - expected).abs().max())
    print(json.dumps(errors))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), torch.device(sys.argv[3]))
