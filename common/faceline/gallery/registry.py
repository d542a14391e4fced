"""The person registry, which is the only place that holds names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from faceline.base_model import DeferredModel
from faceline.errors import ConflictError, NotFoundError
from faceline.storage.documents import Document

PERSON_ID_PATTERN = re.compile(r"id:([0-9]{1,18})")
"""An id is accepted wherever a name is, so it must differ from any plausible directory name."""


def format_person_id(person_id: int) -> str:
    return f"id:{person_id}"


class PersonKey(NamedTuple):
    name: str
    external_id: str | None = None


class Person(DeferredModel, frozen=True):
    name: str
    external_id: str | None = None
    """The id in the user's name table, which distinguishes people with the same name."""
    former_names: frozenset[str] = frozenset()
    photos: Mapping[int, str] = {}
    """The source path of each gallery photo, by photo id."""


class PersonRegistry(Document):
    """Ids are sequential and never reused, so the same gallery always gets the same ids."""

    people: dict[int, Person] = {}
    merged: dict[int, int] = {}
    """Maps each former id to its current id."""
    last_id: int = 0

    def copy_for_update(self) -> Self:
        return self.model_copy(update={"people": dict(self.people), "merged": dict(self.merged)})

    def update_person(self, person_id: int, **changes: Any) -> None:
        self.people[person_id] = self.people[person_id].model_copy(update=changes)

    def resolve_id(self, person_id: int) -> int:
        return self.merged.get(person_id, person_id)

    def get_all_ids(self, person_id: int) -> set[int]:
        return {person_id, *(former for former, current in self.merged.items() if current == person_id)}

    def find_person_id(self, name_or_id: str) -> int:
        name = unicodedata.normalize("NFC", name_or_id).strip()
        if (match := PERSON_ID_PATTERN.fullmatch(name)) and self.resolve_id(int(match[1])) in self.people:
            return self.resolve_id(int(match[1]))
        person_ids = [person_id for person_id, person in self.people.items() if person.name == name]
        if not person_ids:
            raise NotFoundError(f"Nobody is called {name!r}; `faceline people list` shows who is enrolled.")
        return _require_unique_id(person_ids, name)

    def register_people(self, keys: list[PersonKey]) -> list[int]:
        """Return the id for each key, adding a person where none matches."""
        names, ids_by_name = {name for name, _ in keys}, defaultdict(list)
        id_by_external_id: dict[str | None, int] = {}
        for person_id, person in self.people.items():
            if person.name in names:
                ids_by_name[person.name].append(person_id)
            id_by_external_id[person.external_id] = person_id
        person_ids = []
        for name, external_id in keys:
            if PERSON_ID_PATTERN.fullmatch(name):
                person_ids.append(self.find_person_id(name))
            elif external_id is not None and external_id in id_by_external_id:
                person_ids.append(id_by_external_id[external_id])
            elif external_id is None and ids_by_name[name]:
                person_ids.append(_require_unique_id(ids_by_name[name], name))
            else:
                self.last_id += 1
                self.people[self.last_id] = Person(name=name, external_id=external_id)
                id_by_external_id[external_id] = self.last_id
                person_ids.append(self.last_id)
        return person_ids

    def rename_person(self, person_id: int, name: str) -> None:
        person = self.people[person_id]
        is_taken = any(other.name == name and other is not person for other in self.people.values())
        if is_taken and person.external_id is None:
            raise ConflictError(f"Someone else is called {name!r}; merge the two if they are one person.")
        self.update_person(person_id, name=name, former_names=person.former_names | {person.name})

    def merge_people(self, source_id: int, target_id: int) -> None:
        if source := self.people.pop(source_id, None):
            target = self.people[target_id]
            self.update_person(
                target_id,
                former_names=target.former_names | {source.name, *source.former_names},
                photos={**target.photos, **source.photos},
                external_id=target.external_id or source.external_id,
            )
        self.merged |= dict.fromkeys(self.get_all_ids(source_id), target_id)

    def remove_people(self, person_ids: set[int]) -> None:
        self.people = {id_: person for id_, person in self.people.items() if id_ not in person_ids}
        self.merged = {
            former: current for former, current in self.merged.items() if current not in person_ids
        }


def _require_unique_id(same_name_ids: list[int], name: str) -> int:
    if len(same_name_ids) > 1:
        ids = ", ".join(map(format_person_id, same_name_ids))
        raise ConflictError(f"{len(same_name_ids)} people are called {name!r}; give one of their ids: {ids}.")
    return same_name_ids[0]
