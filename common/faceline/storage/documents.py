"""Stored JSON documents. Field aliases are the stored keys; each document states its format version."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

from pydantic import ConfigDict, ValidationError, field_validator

from faceline.base_model import DeferredModel
from faceline.errors import FacelineError
from faceline.storage.object_store import ObjectStore


class StoredModel(DeferredModel):
    model_config = ConfigDict(populate_by_name=True)


class Document(StoredModel):
    format: int = 1
    """A subclass raises the default when its stored form changes."""

    @field_validator("format")
    @classmethod
    def _validate_format(cls, stored_format: int) -> int:
        current_format: int = cls.model_fields["format"].default
        if stored_format > current_format:
            raise FacelineError(
                f"This store holds format {stored_format}, and this Faceline reads up to {current_format}: "
                "upgrade Faceline."
            )
        return current_format

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, by_alias=True, exclude_none=True)

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise FacelineError(f"A stored {cls.__name__} is damaged: {error.errors()[0]['msg']}") from None

    @classmethod
    def from_store(cls, store: ObjectStore, key: str) -> Self | None:
        data = store.get_object(key)
        return None if data is None else cls.from_json(data)


D = TypeVar("D", bound=Document)
T = TypeVar("T")


class VersionedDocument(Generic[D]):
    """A document that is cached by ETag and updated by compare-and-swap. If absent, it has its defaults."""

    def __init__(self, store: ObjectStore, key: str, document_type: type[D]) -> None:
        self._store, self._key, self._document_type = store, key, document_type
        self._cached: tuple[str | None, D] = (None, document_type())

    def read_document(self) -> D:
        """Return the current state, which the caller must not mutate."""
        cached_etag, document = self._cached
        data, etag = self._store.get_with_etag(self._key, if_none_match=cached_etag)
        if etag != cached_etag:
            document = self._parse_document(data)
            self._cached = (etag, document)
        return document

    def update_document(self, mutate: Callable[[D], T]) -> T:
        """Apply `mutate` in place, again after a concurrent write, and return its last return value."""
        return_values: list[T] = []

        def transform(data: bytes | None) -> bytes:
            document = self._parse_document(data)
            return_values.append(mutate(document))
            return document.to_json()

        self._store.update_object(self._key, transform)
        return return_values[-1]

    def _parse_document(self, data: bytes | None) -> D:
        return self._document_type.from_json(data) if data else self._document_type()
