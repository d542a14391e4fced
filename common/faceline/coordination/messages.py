"""The messages that tasks receive, and the queues that carry them."""

from enum import StrEnum
from typing import NamedTuple, Self

from faceline.base_model import DeferredModel
from faceline.collection_names import DEFAULT_COLLECTION, qualify_id
from faceline.errors import InvalidInputError
from faceline.storage.object_keys import INTERMEDIATE_PREFIX

JOB_TASKS_QUEUE = "chores"
LOCAL_QUEUE_PREFIX = "local."


class Stage(StrEnum):
    SEGMENT = "segment"
    CANDIDATES = "candidates"
    SELECT = "select"
    RECOGNISE = "recognise"


class Rerun(StrEnum):
    REMATCH = "rematch"
    """Name the stored features again."""
    RETRY = "retry"
    """Process the failed files again."""


class ShardGroup(NamedTuple):
    """The shards whose index equals `group_index` modulo `group_count`."""

    group_index: int = 0
    group_count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise InvalidInputError(f"Shards are given as i/n with 0 <= i < n, such as 0/2; not {text!r}.")
        return cls(int(index), int(count))

    @classmethod
    def list_groups(cls, group_count: int) -> list[Self]:
        return [cls(index, group_count) for index in range(group_count)]

    @property
    def queue_name(self) -> str:
        return f"{Stage.RECOGNISE}.{self.group_index}of{self.group_count}"

    def __str__(self) -> str:
        return f"{self.group_index}/{self.group_count}"


ALL_SHARDS = ShardGroup()


def list_queue_names(group_count: int) -> list[str]:
    """The queues that workers share; each worker also has a local one."""
    search_queues = (group.queue_name for group in ShardGroup.list_groups(group_count))
    return [JOB_TASKS_QUEUE, Stage.SEGMENT, Stage.CANDIDATES, Stage.SELECT, *search_queues]


class JobMessage(DeferredModel, frozen=True, extra="forbid"):
    """One dispatch of job-level work: listing the sources, or finalization."""

    collection: str = DEFAULT_COLLECTION
    job_id: str
    dispatch_id: int
    """A message whose dispatch no longer holds the lease is dropped."""

    @property
    def job_key(self) -> str:
        return qualify_id(self.collection, self.job_id)

    @property
    def lease_key(self) -> str:
        return f"{self.job_key}/job"

    @property
    def dispatch_key(self) -> str:
        return f"{self.lease_key}/{self.dispatch_id}"

    @property
    def intermediate_prefix(self) -> str:
        return f"{INTERMEDIATE_PREFIX}{self.dispatch_key}/"


class BatchMessage(JobMessage, frozen=True):
    """One dispatch of one batch, by reference."""

    batch_index: int
    model: str
    group_count: int
    fpir: float
    unique_names: bool
    keep_upload: bool
    generation: int
    rerun: Rerun | None = None
    track_crashes: bool = False
    """An earlier dispatch was lost, so pages are processed one at a time, each with a crash counter."""

    round_index: int = 0
    """How often pending pages have been re-queued to `segment`."""
    partial_result_rounds: tuple[int, ...] = ()
    """The rounds that have sent pages to `recognise`."""
    is_final_round: bool = False
    """No page is pending, so `partial_result_rounds` is complete."""
    has_intermediates: bool = False
    """A stage input went through the object store, and must be deleted after the merge."""

    @property
    def lease_key(self) -> str:
        return f"{self.job_key}/{self.batch_index}"

    def get_intermediate_key(self, stage: Stage, round_index: int) -> str:
        return f"{self.intermediate_prefix}{round_index}.{stage}"

    def copy_with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)
