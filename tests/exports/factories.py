"""Records for tests of the writers."""

from faceline.schemas import Face, Match, Record


def create_face(person, box=(10, 20, 30, 60), page=1):
    match = Match(person=person or "Eve", person_id="p", score=0.25, distance=1, mu=0, between=("1", "2"))
    points = {"eyes": ((15, 30), (35, 30)), "mouth": (25, 60)}
    return Face(id="f", box=box, page=page, quality=1, person=person, matches=[match], **points)


def create_record(source, *faces, **fields):
    status = "done" if faces else "no_face"
    return Record(source=source, status=status, width=100, height=200, model="v1", faces=faces, **fields)
