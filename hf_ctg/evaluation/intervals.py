"""Estimates with 95% confidence intervals."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import stats


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def percentage(hits: Sequence[bool] | np.ndarray) -> Estimate:
    """With Wilson's interval, which stays honest near 0 and 100."""
    interval = stats.binomtest(int(np.sum(hits)), len(hits)).proportion_ci(method="wilson")
    return Estimate(value=100 * float(np.mean(hits)), low=100 * float(interval.low), high=100 * float(interval.high))


def mean(values: Sequence[float] | np.ndarray) -> Estimate:
    """With Student's interval. One value gives no interval, and stands for both its ends."""
    value = float(np.mean(values))
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else 0.0
    return Estimate(value=value, low=value - margin, high=value + margin)


def show(estimate: Estimate, digits: int = 1) -> str:
    return "{value:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})".format(**estimate, digits=digits)
