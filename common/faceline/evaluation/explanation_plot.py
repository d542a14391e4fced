"""The plot of an explanation: a row for each attempt, then a row for each face."""

import io
import textwrap
from base64 import b64decode
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon
from matplotlib.patheffects import withStroke
from PIL import Image

from faceline.arrays import Array
from faceline.evaluation.canvas import (
    BLUE,
    FAINT,
    GREEN,
    HEADER_HEIGHT,
    INK,
    MARGIN,
    RULE,
    WIDTH,
    Canvas,
    truncate_middle,
)
from faceline.evaluation.explanations import Attempt, ExplainedFace, Explanation, PageAttempts, format_metric
from faceline.media.decoding import render_preview
from faceline.schemas import Face

MAX_ATTEMPT_COUNT, MAX_FACE_COUNT, MAX_CANDIDATE_COUNT = 10, 8, 8
PHOTO_SIZE, CROP_SIZE, LINE_HEIGHT, FACE_ROW_HEIGHT = 3.2, 1.35, 0.31, 2.45
"""In inches."""
PREVIEW_PIXELS = 1400
TABLE_LEFT = 7.3
EYE_COLOR, LIP_COLOR, ACCEPTED_COLOR, REJECTED_COLOR = "#22d3ee", "#f472b6", "#4ade80", "#fbbf24"
TEXT_OUTLINE = [withStroke(linewidth=2.2, foreground="black")]


def draw_explanation(explanation: Explanation, photo: bytes, path: Path) -> None:
    record = explanation.record
    attempts = [
        (page, n, attempt) for page in explanation.pages for n, attempt in enumerate(page.attempts, 1)
    ]
    faces = list(zip(record.faces, explanation.faces, strict=True))
    subtitle = f"{explanation.recipe} recipe, model {record.model}"
    for visible, max_count, noun in (
        (attempts, MAX_ATTEMPT_COUNT, "attempts"),
        (faces, MAX_FACE_COUNT, "faces"),
    ):
        subtitle += f"; the first {max_count} of {len(visible)} {noun}" if len(visible) > max_count else ""
    attempts, faces = attempts[:MAX_ATTEMPT_COUNT], faces[:MAX_FACE_COUNT]
    attempt_row_height = PHOTO_SIZE + 1.0
    canvas = Canvas(
        len(attempts) * attempt_row_height + len(faces) * FACE_ROW_HEIGHT + 0.1, record.source, subtitle
    )
    pixels = {
        page: _decode_rgb(render_preview(photo, record.source, page, PREVIEW_PIXELS))
        for page in {page.page for page, _, _ in attempts}
    }
    top = HEADER_HEIGHT
    for page, attempt_number, attempt in attempts:
        prefix = f"Page {page.page}, attempt" if len(explanation.pages) > 1 else "Attempt"
        accepted = any(candidate.accepted for candidate in attempt.candidates)
        canvas.add_heading(
            top, f"{prefix} {attempt_number}: {attempt.rung}", attempt.outcome, GREEN if accepted else FAINT
        )
        _draw_regions(canvas, top + 0.55, page, attempt, pixels[page.page])
        if attempt.candidates:
            _draw_candidates(canvas, top + 0.55, page, attempt, pixels[page.page])
            _draw_metric_table(canvas, top + 0.55, attempt)
        else:
            message = "No three regions were enough like two eyes and a mouth to reach selection."
            canvas.add_text(
                MARGIN + PHOTO_SIZE + 0.4, top + 0.55 + PHOTO_SIZE / 2, message, size=11, color=FAINT
            )
        top += attempt_row_height
    for face_number, (face, explained_face) in enumerate(faces, 1):
        decision = explanation.describe_decision(face, explained_face)
        title = f"Face {face_number}: {truncate_middle(face.person or 'unknown', 40)}"
        canvas.add_heading(top, title, decision, GREEN if face.person else FAINT)
        _draw_feature_line(canvas, top + 0.55, explained_face)
        _draw_matches(canvas, top + 0.55, face)
        top += FACE_ROW_HEIGHT
    canvas.save(path)


def _draw_regions(canvas: Canvas, top: float, page: PageAttempts, attempt: Attempt, pixels: Array) -> None:
    axes = _draw_photo(canvas, MARGIN, top, page, pixels)
    for regions, color in ((attempt.eye_regions, EYE_COLOR), (attempt.mouth_regions, LIP_COLOR)):
        line_width = np.interp(
            len(regions), [20, 500], [1.2, 0.25]
        )  # Thinner lines for many regions keep the face visible.
        for x, y, radius in regions:
            axes.add_artist(Circle((x, y), radius, fill=False, color=color, linewidth=line_width))
    caption = f"regions: {len(attempt.eye_regions)} eye (blue), {len(attempt.mouth_regions)} mouth (pink)"
    canvas.add_text(
        MARGIN + PHOTO_SIZE / 2, top + PHOTO_SIZE + 0.2, caption, size=9, color=FAINT, ha="center"
    )


def _draw_candidates(canvas: Canvas, top: float, page: PageAttempts, attempt: Attempt, pixels: Array) -> None:
    left = MARGIN + PHOTO_SIZE + 0.2
    axes = _draw_photo(canvas, left, top, page, pixels)
    top_candidates = attempt.get_top_candidates(MAX_CANDIDATE_COUNT)
    visible = dict(top_candidates) | {n: c for n, c in enumerate(attempt.candidates, 1) if c.accepted}
    for order, (rank, candidate) in enumerate(visible.items()):
        color, layer = (ACCEPTED_COLOR, 4) if candidate.accepted else (REJECTED_COLOR, 2)
        axes.add_artist(
            Polygon(candidate.points, fill=False, color=color, linewidth=layer / 2.5, zorder=layer)
        )
        # Candidates of one face overlap, so their labels are distributed around the triangle.
        corners = np.array(candidate.points)
        label_positions = np.concatenate([corners, (corners + np.roll(corners, 1, axis=0)) / 2])
        x, y = corners.mean(axis=0) + 1.35 * (
            label_positions[order % len(label_positions)] - corners.mean(axis=0)
        )
        style = {"color": color, "size": 9, "weight": "bold", "ha": "center", "va": "center"}
        axes.text(x, y, str(rank), style, path_effects=TEXT_OUTLINE, zorder=5, clip_on=True)
    points = np.array([candidate.points for candidate in visible.values()]).reshape(-1, 2)
    size = np.array([page.width, page.height])
    window = np.minimum(2.2 * np.ptp(points, axis=0).max() + 1, size)
    low = np.clip((points.min(axis=0) + points.max(axis=0) - window) / 2, 0, size - window)
    axes.set(xlim=(low[0], low[0] + window[0]), ylim=(low[1] + window[1], low[1]))
    caption = "candidates: accepted (green), others (amber)"
    canvas.add_text(left + PHOTO_SIZE / 2, top + PHOTO_SIZE + 0.2, caption, size=9, color=FAINT, ha="center")


def _draw_metric_table(canvas: Canvas, top: float, attempt: Attempt) -> None:
    top_candidates = attempt.get_top_candidates(MAX_CANDIDATE_COUNT)
    step = min(1.0, (WIDTH - MARGIN - TABLE_LEFT - 0.35) / len(attempt.columns))
    edges = TABLE_LEFT + 0.3 + step * np.arange(1, len(attempt.columns) + 1)
    for x, column in zip(edges, attempt.columns, strict=True):
        canvas.add_text(x, top + 0.4, textwrap.fill(column, 9), size=9, color=FAINT, ha="right", va="bottom")
    for row, (rank, candidate) in enumerate(top_candidates):
        y = top + 0.66 + row * LINE_HEIGHT
        if candidate.accepted:
            canvas.page_axes.barh(
                y, edges[-1] - TABLE_LEFT + 0.05, LINE_HEIGHT - 0.03, TABLE_LEFT, color=GREEN, alpha=0.14
            )
        canvas.add_text(TABLE_LEFT + 0.08, y, str(rank), weight="bold")
        for x, value in zip(edges, candidate.measures, strict=True):
            canvas.add_text(x, y, format_metric(value), size=9.5, ha="right")
    if omitted_count := len(attempt.candidates) - len(top_candidates):
        canvas.add_text(
            TABLE_LEFT + 0.08, top + PHOTO_SIZE + 0.2, f"and {omitted_count} more", size=9, color=FAINT
        )


def _draw_feature_line(canvas: Canvas, top: float, explained_face: ExplainedFace) -> None:
    _draw_crop(canvas, MARGIN, top, explained_face.crop, "this face")
    if (line := explained_face.line) is None:
        return
    first, second = line.ends
    start, end, y = 4.3, 6.9, top + CROP_SIZE - 0.3
    _draw_crop(canvas, 2.3, top, first.crop, first.source)
    if first.id == second.id:
        canvas.add_text(4.0, top + CROP_SIZE / 2, "The nearest gallery photo; there is no line.", color=FAINT)
        return
    _draw_crop(canvas, 7.55, top, second.crop, second.source)
    low, high = min(-0.2, line.mu), max(1.2, line.mu)
    first_x, second_x, projection_x = np.interp([0, 1, line.mu], [low, high], [start - 0.45, end + 0.45])
    axes = canvas.page_axes
    axes.plot([start - 0.45, end + 0.45], [y, y], color=RULE, linewidth=2)
    axes.plot([first_x, second_x], [y, y], color=INK, linewidth=2, marker="o")
    axes.plot([projection_x, projection_x], [y, top + 0.3], color=BLUE, linewidth=1.2, linestyle=":")
    axes.plot([projection_x], [top + 0.3], color=BLUE, marker="o", markersize=9)
    canvas.add_text(projection_x, top + 0.08, f"μ = {line.mu:.2f}", color=BLUE, weight="bold", ha="center")
    direction = 1 if line.mu < 0.5 else -1
    align = "left" if direction > 0 else "right"
    canvas.add_text(
        projection_x + direction * 0.1,
        top + 0.68,
        f"distance {line.distance:.3f}",
        size=9,
        color=BLUE,
        ha=align,
    )
    for x, label in ((first_x, "0"), (second_x, "1")):
        canvas.add_text(x, y + 0.22, label, size=9, color=FAINT, ha="center")
    caption = f"feature line of {truncate_middle(line.person, 24)}"
    canvas.add_text((start + end) / 2, top + CROP_SIZE + 0.2, caption, size=9, color=FAINT, ha="center")


def _draw_matches(canvas: Canvas, top: float, face: Face) -> None:
    rows = [(truncate_middle(m.person, 22), f"{m.score:.4f}", f"{m.distance:.3f}") for m in face.matches]
    for row, (person, score, distance) in enumerate(
        [("best matches", "score", "distance"), *rows] if rows else []
    ):
        y, color = top + 0.1 + row * 0.28, INK if row else FAINT
        canvas.add_text(9.8, y, person, size=9.5, color=color)
        canvas.add_text(12.7, y, score, size=9.5, color=color, ha="right")
        canvas.add_text(WIDTH - MARGIN, y, distance, size=9.5, color=color, ha="right")


def _draw_photo(canvas: Canvas, left: float, top: float, page: PageAttempts, pixels: Array) -> Axes:
    axes = canvas.add_axes(left, top, PHOTO_SIZE, PHOTO_SIZE)
    axes.imshow(pixels, extent=(-0.5, page.width - 0.5, page.height - 0.5, -0.5))
    axes.set_axis_off()
    return axes


def _draw_crop(canvas: Canvas, left: float, top: float, crop: str | None, caption: str) -> None:
    if crop:
        axes = canvas.add_axes(left, top, CROP_SIZE, CROP_SIZE)
        axes.imshow(_decode_rgb(b64decode(crop)))
        axes.set_axis_off()
    else:
        canvas.add_text(left + CROP_SIZE / 2, top + CROP_SIZE / 2, "not kept", color=FAINT, ha="center")
    canvas.add_text(
        left + CROP_SIZE / 2, top + CROP_SIZE + 0.2, truncate_middle(caption, 28), 9, color=FAINT, ha="center"
    )


def _decode_rgb(jpeg: bytes) -> Array:
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))
