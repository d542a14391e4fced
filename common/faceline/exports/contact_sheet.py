"""Contact sheet: one image of the detected faces, grouped by person."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from faceline.exports.files import check_output, open_atomically

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
MAX_PEOPLE = 120
COLUMN_COUNT = 12
MAX_FACES_PER_PERSON = 6
MAX_UNKNOWN_FACES = 3 * COLUMN_COUNT
TILE_SIZE, TILE_GAP, MARGIN, HEADER_HEIGHT, LABEL_HEIGHT, ROW_GAP = 112, 8, 40, 92, 30, 24
"""Pixels."""
GROUP_GAP = 32
SHEET_WIDTH = 2 * MARGIN + COLUMN_COUNT * (TILE_SIZE + TILE_GAP) - TILE_GAP + 3 * (GROUP_GAP - TILE_GAP)
"""Wide enough for four groups in a full row."""
LAST_CYRILLIC = 0x4FF
"""The last code point of the Latin, Greek and Cyrillic blocks, which the default font covers."""
PAPER, INK, FAINT, RULE = "#f8f7f4", "#1d2330", "#6b7280", "#dcdad3"


@dataclass(frozen=True)
class _FaceGroup:
    name: str | None
    total: int
    tiles: list[Image.Image]

    @property
    def width(self) -> int:
        """At least two tiles wide, to fit the name."""
        return max(2, min(len(self.tiles), COLUMN_COUNT)) * (TILE_SIZE + TILE_GAP) - TILE_GAP

    @property
    def height(self) -> int:
        return LABEL_HEIGHT + -(-len(self.tiles) // COLUMN_COUNT) * (TILE_SIZE + TILE_GAP) - TILE_GAP


def check_sheet(path: Path) -> None:
    """Raise InvalidInputError if `path` is not writable or has an unsupported suffix."""
    check_output(path, SUFFIXES)


def write_sheet(faces: Iterable[tuple[str | None, bytes]], path: Path, *, title: str) -> None:
    """Draw (name or None, JPEG crop) pairs: the first crops of each person, then the unknown faces."""
    check_sheet(path)
    groups, face_counts = _group_faces(faces)
    layout = list(_lay_out_groups(groups))
    bottom = max((top + group.height for group, _, top in layout), default=MARGIN + HEADER_HEIGHT)
    sheet = Image.new("RGB", (SHEET_WIDTH, bottom + MARGIN), PAPER)
    draw = ImageDraw.Draw(sheet)
    _draw_text(draw, title, (MARGIN, MARGIN + 20), SHEET_WIDTH - 2 * MARGIN, sheet_font(28, bold=True), INK)
    _draw_text(
        draw,
        _format_summary(face_counts),
        (MARGIN, MARGIN + 50),
        SHEET_WIDTH - 2 * MARGIN,
        sheet_font(16),
        FAINT,
    )
    draw.line([(MARGIN, MARGIN + 68), (SHEET_WIDTH - MARGIN, MARGIN + 68)], RULE)
    for group, left, top in layout:
        count_label = (
            f"{group.total:,}"
            if group.total == len(group.tiles)
            else f"{len(group.tiles)} of {group.total:,}"
        )
        max_width = group.width - sheet_font(14).getlength(count_label) - 10
        color = FAINT if group.name is None else INK
        name_width = _draw_text(
            draw, group.name or "Unknown", (left, top + 18), max_width, sheet_font(17, bold=True), color
        )
        draw.text((left + name_width + 10, top + 18), count_label, FAINT, sheet_font(14), anchor="ls")
        for index, tile in enumerate(group.tiles):
            row, column = divmod(index, COLUMN_COUNT)
            sheet.paste(
                tile,
                (left + column * (TILE_SIZE + TILE_GAP), top + LABEL_HEIGHT + row * (TILE_SIZE + TILE_GAP)),
                _create_corner_mask(),
            )
    with open_atomically(path) as file:
        sheet.save(file, Image.registered_extensions()[path.suffix.lower()], quality=90)


def _group_faces(faces: Iterable[tuple[str | None, bytes]]) -> tuple[list[_FaceGroup], Counter[str | None]]:
    face_counts: Counter[str | None] = Counter()
    tiles: dict[str | None, list[Image.Image]] = defaultdict(list)
    for name, crop in faces:
        face_counts[name] += 1
        is_shown = name is None or name in tiles or len(tiles) - (None in tiles) < MAX_PEOPLE
        if is_shown and face_counts[name] <= (MAX_UNKNOWN_FACES if name is None else MAX_FACES_PER_PERSON):
            image = Image.open(io.BytesIO(crop)).convert("RGB")
            tiles[name].append(ImageOps.fit(image, (TILE_SIZE, TILE_SIZE), Image.Resampling.LANCZOS))
    names = sorted(tiles, key=lambda name: (name is None, (name or "").casefold()))
    return [_FaceGroup(name, face_counts[name], tiles[name]) for name in names], face_counts


def _lay_out_groups(groups: list[_FaceGroup]) -> Iterator[tuple[_FaceGroup, int, int]]:
    """Yield (group, left, top): people in equal-width columns, unknown faces in a separate row."""
    column_width = max((group.width for group in groups if group.name is not None), default=0) + GROUP_GAP
    left, top, bottom = MARGIN, MARGIN + HEADER_HEIGHT, MARGIN + HEADER_HEIGHT
    for group in groups:
        if left > MARGIN and (group.name is None or left + column_width - GROUP_GAP > SHEET_WIDTH - MARGIN):
            left, top = MARGIN, bottom + ROW_GAP
        yield group, left, top
        left, bottom = left + column_width, top + group.height


def _format_summary(face_counts: Counter[str | None]) -> str:
    faces, unknown, people = face_counts.total(), face_counts[None], len(face_counts) - (None in face_counts)
    summary = (
        f"{faces:,} {'face' if faces == 1 else 'faces'}  ·  {faces - unknown:,} named  ·  {unknown:,} unknown"
        f"  ·  {people:,} {'person' if people == 1 else 'people'}"
    )
    return summary + (f", of whom {MAX_PEOPLE} are shown" if people > MAX_PEOPLE else "")


def _draw_text(
    draw: ImageDraw.ImageDraw,
    text: str,
    origin: tuple[int, int],
    max_width: float,
    font: ImageFont.FreeTypeFont,
    color: str,
) -> float:
    """Draw one line, truncated to `max_width` pixels, and return its width."""
    text = " ".join(text.split())[:200]
    if any(ord(character) > LAST_CYRILLIC for character in text):
        font = able_to_draw(text, font)
    while font.getlength(text) > max_width and len(text) > 1:
        text = text[:-2] + "…"
    draw.text(origin, text, color, font, anchor="ls")
    return font.getlength(text)


@cache
def sheet_font(size: int, *, bold: bool = False) -> ImageFont.FreeTypeFont:
    matplotlib = find_spec("matplotlib")  # It ships the font; importing it is slow.
    assert matplotlib and matplotlib.origin
    fonts = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(fonts / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"), size)


def able_to_draw(text: str, font: ImageFont.FreeTypeFont) -> ImageFont.FreeTypeFont:
    """Return `font`, or a system font if `font` lacks a glyph for `text`, as it does for CJK."""
    from matplotlib import font_manager, ft2font

    for path in [str(font.path), *sorted(font_manager.findSystemFonts())]:
        with suppress(OSError, RuntimeError):  # Not every font can be opened at every size.
            face = ft2font.FT2Font(path)
            if all(face.get_char_index(ord(character)) for character in text):
                return ImageFont.truetype(path, font.size)
    return font


@cache
def _create_corner_mask() -> Image.Image:
    mask = Image.new("L", (4 * TILE_SIZE, 4 * TILE_SIZE))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, 4 * TILE_SIZE - 1, 4 * TILE_SIZE - 1), 40, 255)
    return mask.reduce(4)
