"""Roles, permissions, and the key on whose behalf the current code runs."""

from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum

from pydantic import computed_field

from faceline.base_model import DeferredModel
from faceline.errors import InvalidInputError

ROOT_KEY_ID = "root"
"""Identifies FACELINE_API_KEY."""
DIRECT_KEY_ID = "direct"
"""Identifies a client that holds the servers' own credentials."""


class Role(StrEnum):
    READ = "read"
    SUBMIT = "submit"
    CURATE = "curate"
    ADMIN = "admin"


def parse_role(text: str) -> Role:
    if text not in list(Role):
        raise InvalidInputError(f"There is no role {text!r}; choose from {', '.join(Role)}.")
    return Role(text)


class Permission(StrEnum):
    ANY = "any"
    READ_JOB = "read_job"
    """The `submit` role has it for its own jobs only."""
    SUBMIT = "submit"
    READ = "read"
    CURATE = "curate"
    ADMIN = "admin"
    SYSTEM = "system"
    """Affects every collection, so a key that is limited to one lacks it."""


ROLES_BY_PERMISSION = {
    Permission.ANY: set(Role),
    Permission.READ_JOB: set(Role),
    Permission.SUBMIT: {Role.SUBMIT, Role.CURATE, Role.ADMIN},
    Permission.READ: {Role.READ, Role.CURATE, Role.ADMIN},
    Permission.CURATE: {Role.CURATE, Role.ADMIN},
    Permission.ADMIN: {Role.ADMIN},
    Permission.SYSTEM: {Role.ADMIN},
}


class KeyInfo(DeferredModel):
    id: str
    role: Role
    collection: str | None = None
    """The only collection that the key may use; null for all."""
    description: str = ""
    created: datetime | None = None
    expires: datetime | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def permissions(self) -> list[Permission]:
        return [permission for permission in Permission if self.has_permission(permission)]

    def has_permission(self, permission: Permission) -> bool:
        is_out_of_scope = permission == Permission.SYSTEM and self.collection is not None
        return self.role in ROLES_BY_PERMISSION[permission] and not is_out_of_scope

    def can_use_collection(self, collection: str | None) -> bool:
        return self.collection in (None, collection)

    def can_read_job(self, owner_key_id: str | None) -> bool:
        return self.role != Role.SUBMIT or owner_key_id == self.id


ROOT_KEY = KeyInfo(id=ROOT_KEY_ID, role=Role.ADMIN, description="FACELINE_API_KEY")
DIRECT_KEY = KeyInfo(id=DIRECT_KEY_ID, role=Role.ADMIN, description="direct access to the servers")
acting_key: ContextVar[KeyInfo] = ContextVar("acting_key", default=DIRECT_KEY)
"""The API sets it for each request."""


def get_key_id() -> str:
    return acting_key.get().id
