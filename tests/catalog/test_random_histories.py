"""Random histories on a real stack, compared with a simple model and with a rebuild."""

import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from faceline.errors import ConflictError, NotFoundError
from tests.catalog.archives import (
    ADA,
    BOB,
    CY,
    add_comment,
    enroll_people,
    read_answers,
    read_photos,
    wait_for_catalog,
)

FILE_NAMES = [f"file-{index}.jpg" for index in range(5)]
NAMES = [ADA, BOB, "New"]
choices = st.integers(0, 1000)


@dataclass
class ModelLabel:
    picture: int
    action: str
    person_id: str | None
    event_id: int
    is_undone: bool = False


class ArchiveMachine(RuleBasedStateMachine):
    def __init__(self, stack, portraits, parent_directory):
        super().__init__()
        name = f"history-{secrets.token_hex(4)}"
        stack.client.collections.create(name)
        self.client, self.directory = stack.client.for_collection(name), parent_directory / name
        self.directory.mkdir()
        self.pictures = [data for person in (ADA, BOB, CY) for data in read_photos(portraits, person)[:2]]
        self.versions = [report.model for report in enroll_people(self.client, portraits, ADA, BOB)]
        self.files, self.labels, self.merges, self.erased_ids = {}, [], {}, set()
        for index, file_name in enumerate(FILE_NAMES[:4]):
            self.write_file(file_name, index, "")
        self.sync_directory()

    def write_file(self, file_name, picture, caption):
        (self.directory / file_name).write_bytes(add_comment(self.pictures[picture], caption))
        self.files[file_name] = picture

    def sync_directory(self):
        self.client.sync(self.directory)

    def read_faces(self):
        records = self.client.photos.list()
        return {source.rpartition("/")[2]: record.faces[0] for record in records for source in record.sources}

    def is_erased(self, face):
        with suppress(NotFoundError):
            return not self.client.faces.crop(face.id)
        return True

    def resolve_id(self, person_id):
        for source_id, target_id in self.merges.values():
            person_id = target_id if person_id == source_id else person_id
        return person_id

    def fold_labels(self, picture):
        """Return whether a label decides the face, its person, and the rejected people."""
        is_decided, person_id, rejected_ids = False, None, set()
        for label in self.labels:
            if label.picture != picture or label.is_undone:
                continue
            own_id = self.resolve_id(label.person_id)
            if label.action == "clear" or (label.action == "name" and own_id in self.erased_ids):
                is_decided, person_id, rejected_ids = False, None, set()
            elif label.action != "reject":
                is_decided, person_id = True, own_id
                rejected_ids.discard(own_id)
            elif own_id not in self.erased_ids:
                rejected_ids.add(own_id)
                is_decided, person_id = (False, None) if person_id == own_id else (is_decided, person_id)
        return is_decided, person_id, rejected_ids

    def list_people(self):
        return sorted(person.id for person in self.client.people.summaries().items)

    @rule(
        file_name=st.sampled_from(FILE_NAMES),
        picture=st.integers(0, 5),
        caption=st.sampled_from(["", "edited"]),
    )
    def add_or_replace_file(self, file_name, picture, caption):
        self.write_file(file_name, picture, caption)
        self.sync_directory()

    @precondition(lambda self: len(self.files) > 2)
    @rule(choice=choices, target_name=st.sampled_from([None, *FILE_NAMES]))
    def move_or_remove_file(self, choice, target_name):
        file_name = sorted(self.files)[choice % len(self.files)]
        picture = self.files.pop(file_name)
        if target_name:
            shutil.move(self.directory / file_name, self.directory / target_name)
            self.files[target_name] = picture
        else:
            (self.directory / file_name).unlink()
        self.sync_directory()

    @rule(
        choice=choices,
        action=st.sampled_from(["name", "name", "reject", "ignore", "clear"]),
        name=st.sampled_from(NAMES),
    )
    def label_face(self, choice, action, name):
        file_name = sorted(self.files)[choice % len(self.files)]
        face_id = self.read_faces()[file_name].id
        with suppress(NotFoundError):  # A rejection of someone who does not exist.
            result = self.client.faces.label(
                name if action in ("name", "reject") else None, **{action: [face_id]}
            )
            self.labels.append(
                ModelLabel(self.files[file_name], action, result.person and result.person.id, result.event_id)
            )

    @rule(choice=choices, name=st.sampled_from(NAMES))
    def name_face(self, choice, name):
        """Names are the most frequent labels."""
        self.label_face(choice, "name", name)

    @rule(choice=choices)
    def merge_people(self, choice):
        if len(people := self.list_people()) > 1:
            source_id, target_id = people[choice % len(people)], people[(choice + 1) % len(people)]
            self.merges[self.client.people.merge(source_id, target_id).event_id] = (source_id, target_id)

    @precondition(lambda self: self.labels or self.merges)
    @rule(choice=choices)
    def undo_event(self, choice):
        event_ids = [*self.merges, *(label.event_id for label in self.labels)]
        event_id = event_ids[choice % len(event_ids)]
        with suppress(ConflictError):
            self.client.events.undo(event_id)
            self.merges.pop(event_id, None)
            for label in self.labels:
                label.is_undone |= label.event_id == event_id

    @rule(choice=choices)
    def roll_back(self, choice):
        self.client.models.activate(self.versions[choice % len(self.versions)])

    @precondition(lambda self: self.labels and not self.erased_ids)
    @rule(choice=choices)
    def erase_person(self, choice):
        person_id = (people := self.list_people())[choice % len(people)]
        before = self.read_faces()
        self.client.people.erase(person_id)
        self.erased_ids.add(person_id)
        for face in before.values():
            assert not face.person_id or self.is_erased(face) == (face.person_id == person_id)

    @invariant()
    def check_against_model(self):
        self.versions.append(wait_for_catalog(self.client).model)
        faces = self.read_faces()
        assert faces.keys() == self.files.keys()
        for file_name, face in faces.items():
            is_decided, person_id, rejected_ids = self.fold_labels(self.files[file_name])
            if not is_decided and not self.is_erased(face):  # What a full rematch would give.
                person_id = self.client.identify(self.directory / file_name).faces[0].person_id
                person_id = None if person_id in rejected_ids else person_id
            assert (face.person_id, face.corrected) == (person_id, is_decided)
            assert {person.id for person in face.rejected} == rejected_ids
            job_id, batch_index, file_index, _ = face.id.split(".")
            assert (
                self.client.results.record(job_id, f"{batch_index}.{file_index}").faces[0].person_id
                == person_id
            )
        standing_ids = [self.fold_labels(picture)[1] for picture in range(len(self.pictures))]
        for person in self.client.people.list():
            labeled_photos = [
                photo for photo in person.photos if photo.source.rpartition("/")[2] in FILE_NAMES
            ]
            assert len(labeled_photos) <= sum(
                label.action == "name" and not label.is_undone and standing_ids[label.picture] == person.id
                for label in self.labels
            )

    def teardown(self):
        wait_for_catalog(self.client)
        expected = read_answers(self.client)
        self.client.catalog.rebuild()
        wait_for_catalog(self.client)
        assert read_answers(self.client) == expected


def test_catalog_follows_a_simple_model_and_equals_its_rebuild(stack, portraits, tmp_path):
    options = settings(
        max_examples=3,
        stateful_step_count=20,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: ArchiveMachine(stack, portraits, tmp_path), settings=options)
