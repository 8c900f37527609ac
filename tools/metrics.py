#!/usr/bin/env python3
"""Records scikit-learn's metrics for seeded answers, as `engine/fixtures/metrics.json`."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.calibration import calibration_curve

FIXTURE = Path(__file__).parent.parent / "engine/fixtures/metrics.json"
LEVELS = [0.1, 0.5, 0.9]
rng = np.random.default_rng(0)


def calibration_error(is_true: Any, probability: Any) -> float:
    frequency, mean = calibration_curve(is_true, probability, n_bins=10, pos_label=True)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], probability))
    return float(np.average(abs(frequency - mean), weights=counts[counts > 0]))


def classification(classes: int, positive: int | None, odds: list[float], present: int) -> Any:
    """Few distinct probabilities, so that ranks tie. Only the first `present` classes are true."""
    truth = rng.integers(present, size=60)
    weights = (rng.integers(1, 4, size=(60, classes)) + 2 * np.eye(classes)[truth] + 0.13) * odds
    answers = weights / weights.sum(axis=1, keepdims=True)
    predicted, labels = answers.argmax(axis=1), list(range(classes))
    chosen = labels if positive is None else [positive]
    by_class = {"labels": chosen, "average": "macro", "zero_division": np.nan}
    shown = predicted if positive is None else np.full(60, positive)

    def one_against_rest(metric: Callable[..., float]) -> float:
        scores = [metric(truth == label, answers[:, label]) for label in chosen if label < present]
        return float(np.mean(scores))

    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "precision": metrics.precision_score(truth, predicted, **by_class),
        "recall": metrics.recall_score(truth, predicted, **by_class),
        "f1": metrics.f1_score(truth, predicted, **by_class),
        "roc_auc": one_against_rest(metrics.roc_auc_score),
        "average_precision": one_against_rest(metrics.average_precision_score),
        "log_loss": metrics.log_loss(truth, answers, labels=labels),
        "brier": metrics.brier_score_loss(truth, answers, labels=labels),
        "calibration_error": calibration_error(truth == shown, answers[np.arange(60), shown]),
    }
    return case(truth, answers, expected, positive=positive, levels=[])


def regression() -> Any:
    truth = rng.normal(5, 3, size=60).round(2)
    answers = ((truth + rng.normal(size=60))[:, None] + [0.2, -1, 0, 1]).round(2)
    pinball = [
        metrics.mean_pinball_loss(truth, answers[:, 1 + at], alpha=level)
        for at, level in enumerate(LEVELS)
    ]
    expected = {
        "rmse": metrics.root_mean_squared_error(truth, answers[:, 0]),
        "mae": metrics.mean_absolute_error(truth, answers[:, 0]),
        "r2": metrics.r2_score(truth, answers[:, 0]),
        "pinball_loss": np.mean(pinball),
        "interval_coverage": np.mean((answers[:, 1] <= truth) & (truth <= answers[:, 3])),
    }
    return case(truth, answers, expected, positive=None, levels=LEVELS)


def case(truth: Any, answers: Any, expected: dict[str, float], **more: Any) -> str:
    defined = {name: None if np.isnan(value) else float(value) for name, value in expected.items()}
    return json.dumps(
        {"expected": defined, **more, "truth": truth.tolist(), "answers": answers.tolist()}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Undefined metrics are among the cases.
    cases = [
        classification(2, 1, [1, 1], 2),
        classification(2, 0, [1, 2], 2),
        classification(2, 1, [9, 1], 2),
        classification(2, 1, [1, 1], 1),
        classification(4, None, [1, 1, 1, 0.1], 4),
        classification(4, None, [1, 1, 1, 1.5], 3),
        classification(3, 2, [1, 1, 1], 3),
        regression(),
    ]
    FIXTURE.write_text("[\n" + ",\n".join(cases) + "\n]\n")
