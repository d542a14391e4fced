"""The plot of an evaluation: its metrics, the score histogram and the open-set ROC curve."""

from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from faceline.arrays import Array
from faceline.evaluation.canvas import (
    BLUE,
    FAINT,
    HEADER_HEIGHT,
    INK,
    MARGIN,
    ORANGE,
    RED,
    RULE,
    WIDTH,
    Canvas,
    truncate_middle,
)
from faceline.evaluation.report import PER_PHOTO_METRICS, Evaluation, compute_wilson_interval

ROW_HEIGHT, PLOT_HEIGHT, PLOT_WIDTH = 0.3, 3.1, 5.6
BAR_LEFT, BAR_WIDTH = 5.1, 6.3
MAX_METRIC_COUNT = 40
BIN_COUNT = 50
ERROR_METRICS = ("misplaced", "misnamed", "strangers_named")
SCORE_EPSILON = 1e-6
"""Scores are clipped to this distance from 0 and 1 before the logit."""


def draw_evaluation(evaluation: Evaluation, title: str, path: Path) -> None:
    rows = list(evaluation.iter_metric_descriptions())[-MAX_METRIC_COUNT:]
    scores = evaluation.scores
    has_scores = bool(scores.right or scores.wrong or scores.strangers)
    table_height = 0.75 + ROW_HEIGHT * len(rows)
    canvas = Canvas(
        table_height + has_scores * (PLOT_HEIGHT + 1.45),
        title,
        f"{evaluation.photos:,} photos; {evaluation.people:,} enrolled; {evaluation.recipe} recipe",
    )
    canvas.add_heading(HEADER_HEIGHT, "Metrics", "with 95% intervals")
    for index, (name, description) in enumerate(rows):
        _draw_metric_row(
            canvas, HEADER_HEIGHT + 0.7 + index * ROW_HEIGHT, name, description, *evaluation.counts[name]
        )
    if has_scores:
        top = HEADER_HEIGHT + table_height
        canvas.add_heading(top, "Scores of the best matches")
        _draw_score_histogram(canvas.add_axes(1.05, top + 0.7, PLOT_WIDTH, PLOT_HEIGHT), evaluation)
        if scores.right and scores.strangers:
            canvas.add_text(7.3, top + 0.27, "Identification rate by threshold", size=12, weight="bold")
            _draw_roc_curve(canvas.add_axes(7.95, top + 0.7, PLOT_WIDTH, PLOT_HEIGHT), evaluation)
    canvas.save(path)


def _draw_metric_row(canvas: Canvas, y: float, name: str, description: str, count: int, total: int) -> None:
    fraction = count / total
    canvas.add_text(MARGIN, y, truncate_middle(name, 22))
    canvas.add_text(2.5, y, description, color=FAINT)
    canvas.add_text(
        12.2,
        y,
        f"{fraction:.3f}" if name in PER_PHOTO_METRICS else f"{fraction:.1%}",
        weight="bold",
        ha="right",
    )
    canvas.add_text(WIDTH - MARGIN, y, f"{count:,} / {total:,}", color=FAINT, ha="right")
    if name not in PER_PHOTO_METRICS:
        canvas.page_axes.barh(y, BAR_WIDTH, 0.16, BAR_LEFT, color=RULE)
        canvas.page_axes.barh(
            y,
            BAR_WIDTH * fraction,
            0.16,
            BAR_LEFT,
            color=RED if name.partition(".")[0] in ERROR_METRICS else BLUE,
        )
        interval_bounds = BAR_LEFT + BAR_WIDTH * np.array(compute_wilson_interval(count, total))
        canvas.page_axes.plot(interval_bounds, [y, y], color=INK, linewidth=1, marker="|", markersize=6)


def _draw_score_histogram(axes: Axes, evaluation: Evaluation) -> None:
    """The x axis is on a logit scale, because scores concentrate near 1."""
    series = [
        ("strangers", evaluation.scores.strangers, ORANGE),
        ("enrolled, right", evaluation.scores.right, BLUE),
        ("enrolled, wrong", evaluation.scores.wrong, RED),
    ]
    logits = [_compute_logits(scores) for _, scores, _ in series]
    threshold = _compute_logits([evaluation.threshold])
    edges = np.histogram_bin_edges(np.concatenate([*logits, threshold]), BIN_COUNT).tolist()
    for (label, _, color), values in zip(series, logits, strict=True):
        if len(values):
            axes.hist(
                values,
                edges,
                histtype="stepfilled",
                color=color,
                alpha=0.75,
                label=f"{label} ({len(values):,})",
            )
    axes.axvline(threshold[0], color=INK, linestyle="--", linewidth=1, label="threshold")
    ticks = [0.001, 0.01, 0.1, 0.5, 0.7, 0.9, 0.97, 0.99, 0.999, 0.9999, 0.99999]
    limits = axes.get_xlim()
    axes.set_xticks(_compute_logits(ticks), [f"{tick:g}" for tick in ticks])
    axes.set_xlim(limits)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    _label_axes(axes, "score", "faces", "best")


def _draw_roc_curve(axes: Axes, evaluation: Evaluation) -> None:
    impostor_count, enrolled_count = evaluation.counts["strangers_named"][1], evaluation.counts["named"][1]
    impostor_scores, genuine_scores = np.array(evaluation.scores.strangers), np.sort(evaluation.scores.right)
    # With the threshold at the k-th highest impostor score, k impostors exceed it.
    identification_rates = (
        len(genuine_scores) - np.searchsorted(genuine_scores, impostor_scores, side="right")
    ) / enrolled_count
    false_positive_rates = np.arange(len(impostor_scores)) / impostor_count
    axes.step(
        [*false_positive_rates, 1],
        [*identification_rates, identification_rates[-1]],
        where="post",
        color=BLUE,
        label="by score alone",
    )
    points: dict[tuple[float, float], list[float]] = {}
    for operating_point in evaluation.trade_off:
        points.setdefault((operating_point.strangers_named or 0, operating_point.named or 0), []).append(
            operating_point.strangers
        )
    xs, ys = np.array(list(points)).T
    axes.scatter(xs, ys, color=INK, s=24, zorder=3, clip_on=False, label="--strangers")
    for point, rates in points.items():
        label = f"{rates[-1]:g} to {rates[0]:g}" if len(rates) > 1 else f"{rates[0]:g}"
        weight = "bold" if evaluation.strangers in rates else "normal"
        axes.annotate(label, point, (6, -12), textcoords="offset points", size=9, color=INK, weight=weight)
    axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(0.5 / impostor_count)), linscale=0.5)
    min_rate = min(identification_rates[0], *(named for _, named in points))
    axes.set(xlim=(0, 1), ylim=(max(0, min_rate - 0.1), 1.005))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(color=RULE, linewidth=0.6)
    _label_axes(axes, "impostors identified", "enrolled people identified correctly", "lower right")


def _compute_logits(scores: list[float]) -> Array:
    clipped = np.clip(scores, SCORE_EPSILON, 1 - SCORE_EPSILON)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _label_axes(axes: Axes, x_label: str, y_label: str, legend: Literal["best", "lower right"]) -> None:
    axes.set_xlabel(x_label, color=FAINT)
    axes.set_ylabel(y_label, color=FAINT)
    axes.legend(frameon=False, fontsize=9, loc=legend)
