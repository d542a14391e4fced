import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image

from faceline.errors import InvalidInputError
from faceline.exports.contact_sheet import MAX_PEOPLE, write_sheet
from tests.media.image_files import encode_image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
CROPS = {color: encode_image(Image.new("RGB", (90, 120), color), "JPEG") for color in (RED, GREEN, BLUE)}


def render_sheet(tmp_path, faces):
    write_sheet(faces, tmp_path / "sheet.png", title="A title\non two lines " * 40)
    return np.asarray(Image.open(tmp_path / "sheet.png"))


def test_people_are_sorted_by_name_with_unknown_last(tmp_path):
    sheet = render_sheet(tmp_path, [(None, CROPS[BLUE]), ("Zoë", CROPS[GREEN]), ("ada", CROPS[RED])] * 2)
    ada, zoe, unknown = (np.argwhere(np.abs(sheet - np.array(color)).max(axis=2) < 9) for color in CROPS)
    assert ada[:, 1].max() < zoe[:, 1].min()
    assert zoe[:, 0].max() < unknown[:, 0].min()


def test_accents_are_drawn(tmp_path):
    sheets = [render_sheet(tmp_path, [(name, CROPS[RED])]).tobytes() for name in ("Zoe", "Zoë", "Zoę", "Зоя")]
    assert len(set(sheets)) == 4


def test_missing_glyphs_fall_back_to_system_fonts(tmp_path, monkeypatch):
    def sheets_differ(fonts):
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
        return (
            len(
                {
                    render_sheet(tmp_path, [(name, CROPS[RED])]).tobytes()
                    for name in ("\U0001d49c", "\U0001d49e")
                }
            )
            == 2
        )

    assert not sheets_differ([])
    assert sheets_differ([font_manager.findfont("STIXGeneral:italic")])


@pytest.mark.integration
def test_sheet_size_is_bounded(tmp_path):
    def generate_faces(person_count, faces):
        return ((f"P{n}" if n else None, CROPS[RED]) for n in range(person_count + 1) for _ in range(faces))

    assert (
        render_sheet(tmp_path, generate_faces(MAX_PEOPLE, 40)).shape
        == render_sheet(tmp_path, generate_faces(1000, 100)).shape
    )


def test_empty_input_renders_and_invalid_suffix_raises(tmp_path):
    assert render_sheet(tmp_path, []).std() > 0
    with pytest.raises(InvalidInputError, match="png"):
        write_sheet([], tmp_path / "sheet.txt", title="")
