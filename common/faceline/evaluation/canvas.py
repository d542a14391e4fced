"""A Matplotlib figure laid out in inches from its top left corner, styled like the contact sheet."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from faceline.exports.contact_sheet import FAINT, INK, LAST_CYRILLIC, PAPER, RULE, able_to_draw, sheet_font
from faceline.exports.records import check_output, open_atomically

__all__ = ["FAINT", "INK", "RULE", "Canvas", "validate_plot_path"]

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")
WIDTH, MARGIN, HEADER_HEIGHT = 14.0, 0.4, 1.15
DOTS_PER_INCH = 110
BLUE, ORANGE, RED, GREEN = "#0072b2", "#e69f00", "#c2410c", "#007a5a"


def validate_plot_path(path: Path) -> None:
    """Raise InvalidInputError if `path` is not writable or has an unsupported suffix."""
    check_output(path, SUFFIXES)


def truncate_middle(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"


class Canvas:
    def __init__(self, height: float, title: str, subtitle: str) -> None:
        """`height` excludes the header."""
        self._height = HEADER_HEIGHT + height
        self.figure = Figure((WIDTH, self._height), DOTS_PER_INCH, facecolor=PAPER)
        self.page_axes = self.add_axes(0, 0, WIDTH, self._height)
        self.page_axes.set(xlim=(0, WIDTH), ylim=(self._height, 0), autoscale_on=False)
        self.page_axes.set_axis_off()
        self.add_text(MARGIN, 0.45, truncate_middle(title, 80), size=18, weight="bold")
        self.add_text(MARGIN, 0.83, subtitle, size=11, color=FAINT)

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / self._height
        axes = self.figure.add_axes((left / WIDTH, bottom, width / WIDTH, height / self._height))
        axes.set_facecolor(PAPER)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.tick_params(which="both", colors=FAINT, labelsize=9)
        return axes

    def add_text(self, x: float, y: float, text: str, size: float = 10, **style: Any) -> None:
        """Draw `text` literally: a name such as `$a$` is not parsed as math."""
        if any(character.isalpha() and ord(character) > LAST_CYRILLIC for character in text):
            style["fontproperties"] = FontProperties(fname=str(able_to_draw(text, sheet_font(10)).path))
        style = {"color": INK, "va": "center"} | style
        self.page_axes.text(x, y, text, size=size, parse_math=False, **style)

    def add_heading(self, top: float, text: str, note: str = "", color: str = FAINT) -> None:
        self.page_axes.plot([MARGIN, WIDTH - MARGIN], [top, top], color=RULE, linewidth=1)
        self.add_text(MARGIN, top + 0.27, text, size=12, weight="bold")
        self.add_text(WIDTH - MARGIN, top + 0.27, note, size=11, color=color, ha="right")

    def save(self, path: Path) -> None:
        with open_atomically(path) as file:
            self.figure.savefig(file, format=path.suffix[1:].lower())
