"""The trade between control and fluency."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot(curves: Mapping[str, Mapping[str, Mapping[str, Any]]], path: Path) -> None:
    """One line per name, through the results of `score` under their captions."""
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, results in curves.items():
        x, y = ([result[key]["value"] for result in results.values()] for key in ("perplexity", "mean"))
        (line,) = axes.plot(x, y, marker="o", label=name.replace("$", r"\$"))
        for caption, result, *point in zip(results, results.values(), x, y):
            axes.vlines(point[0], result["mean"]["low"], min(result["mean"]["high"], 100), line.get_color(), alpha=0.3)
            axes.annotate(caption, (point[0], point[1]), (5, -10), textcoords="offset points", size=8, parse_math=False)
    axes.set(xlabel="Perplexity (lower is more fluent)", ylabel="Accuracy %, with its 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
