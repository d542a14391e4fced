"""Where a label lands, without any server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceline.catalog.labels import LabelRow, apply_labels, get_box, get_region
from faceline.pipeline.page_results import PageResult, StoredFace

LEFT_BOX, RIGHT_BOX = (100, 100, 100, 100), (200, 100, 100, 100)


def create_page(*boxes, orientation=1, page_number=1):
    faces = [StoredFace(box=box, landmarks=[(0, 0)] * 3, quality=1, is_identifiable=True) for box in boxes]
    return PageResult(
        file_index=0, page_number=page_number, size=(400, 300), orientation=orientation, faces=faces
    )


def create_label(box, action="name", person_id=1):
    return LabelRow(1, get_region(create_page(), box), action, "user", person_id)


def get_people(pages, *labels, merged_ids=None):
    faces, _ = apply_labels(pages, labels, merged_ids or {})
    return [(labeled.face.person_id, labeled.is_drawn) for labeled in faces]


@given(st.integers(1, 8), st.tuples(*[st.integers(1, 140)] * 4))
def test_a_region_gives_its_box_back(orientation, box):
    page = create_page(orientation=orientation)

    assert get_box(page, get_region(page, box)) == pytest.approx(box)


def test_a_label_follows_its_face_through_an_edit_of_the_orientation():
    assert get_people([create_page(LEFT_BOX, RIGHT_BOX, orientation=3)], create_label(LEFT_BOX)) == [
        (None, False),
        (1, False),
    ]


def test_a_label_fits_another_recipes_box_but_no_neighbor_or_other_page():
    label = create_label(LEFT_BOX)

    assert get_people([create_page((90, 70, 130, 170), RIGHT_BOX)], label) == [(1, False), (None, False)]
    assert get_people([create_page((160, 100, 100, 100))], label) == [(None, False), (1, True)]
    assert get_people([create_page(), create_page(LEFT_BOX, page_number=2)], label) == [
        (None, False),
        (1, True),
    ]


def test_a_rejection_covers_the_ids_from_before_a_merge():
    page = create_page(LEFT_BOX)
    page.faces[0].person_id = 2

    assert get_people([page], create_label(LEFT_BOX, "reject"), merged_ids={2: 1}) == [(None, False)]
