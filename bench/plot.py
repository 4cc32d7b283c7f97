"""The benchmarks' plots, as SVG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from ratios import Ratio

# Text stays text, and the same figures give the same file.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xyz", "font.size": 9})


def ratios(series: Mapping[str, Mapping[str, Ratio]], path: Path) -> None:
    """Each series maps labels such as "latency 8 B" to ratios."""
    labels = list(dict.fromkeys(label for points in series.values() for label in points))
    figure = Figure(figsize=(max(6, 0.5 * len(labels)), 4), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / max(len(series), 1)
    for number, (title, points) in enumerate(series.items()):
        places = [labels.index(label) - 0.4 + width * (number + 0.5) for label in points]
        below = [max(point.ratio - point.low, 0) for point in points.values()]
        above = [max(point.high - point.ratio, 0) for point in points.values()]
        heights = [point.ratio for point in points.values()]
        axes.bar(places, heights, width, yerr=[below, above], label=title)
    axes.axhline(1, color="black", linewidth=1)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set_title("Time relative to the best peer (lower is better)")
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


Curve = tuple[Sequence[float], Sequence[float]]


def panels(title: str, across: str, curves: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    """One panel of named curves for each key, with both axes logarithmic."""
    columns = min(len(curves), 3)
    rows = -(-len(curves) // columns)
    figure = Figure(figsize=(9, 1 + 2.3 * rows), layout="constrained")
    figure.suptitle(title)
    for axes, (name, lines) in zip(
        figure.subplots(rows, columns, squeeze=False).flat, curves.items()
    ):
        for label, (xs, ys) in lines.items():
            axes.loglog(xs, ys, marker=".", label=label)
        low, high = axes.get_ylim()
        margin = max(10 * low / high, 1) ** 0.5  # on less than a decade, noise looks like a trend
        axes.set(title=name, xlabel=across, ylim=(low / margin, high * margin))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, metadata={"Date": None})
