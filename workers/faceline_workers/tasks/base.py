"""The base class of every task: heartbeat, lease check, metrics and error reporting."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from os import getpid
from typing import TYPE_CHECKING, Any, ClassVar

from celery import Task

from faceline.coordination.heartbeats import WorkerState
from faceline.coordination.leases import MESSAGE_ADAPTER
from faceline.coordination.messages import BatchMessage, JobMessage, ShardGroup, Stage
from faceline.errors import FacelineError, OutageError
from faceline.repositories import Repositories
from faceline.settings import Settings
from faceline_workers.celery import TASK_PREFIX
from faceline_workers.tasks.context import StaleMessageError, TaskContext

log = logging.getLogger(__name__)
BaseTask = Task[Any, None] if TYPE_CHECKING else Task


class WorkerRuntime:
    """The state of one worker process."""

    def __init__(self, settings: Settings, stages: list[Stage], group: ShardGroup) -> None:
        self.settings, self.repositories = settings, Repositories(settings, settings.home / "parts")
        self.state = WorkerState(id=f"{socket.gethostname()}:{getpid()}", stages=stages, group=group)
        self.context: TaskContext | None = None
        """Kept between tasks while a batch is handed over within this process."""
        self._heartbeat_lock = threading.Lock()
        self._background = ThreadPoolExecutor(1, thread_name_prefix="recognise")
        self._background_tasks: list[Future[None]] = []

    def send_heartbeat(self) -> None:
        with self._heartbeat_lock:  # Or a delayed, older heartbeat could overwrite a newer one.
            self.repositories.heartbeats.send_heartbeat(self.state)

    def get_context(self, message: BatchMessage) -> TaskContext:
        if self.context is None or self.context.message.dispatch_key != message.dispatch_key:
            repositories = self.repositories.open_collection(message.collection)
            self.context = TaskContext(repositories, self.state, self.settings.photo_timeout, message)
        self.context.start_task(message)
        return self.context

    def finish_in_background(self, message: BatchMessage, run_task: Callable[[], None]) -> None:
        """A batch's last task mostly waits for the store, so the next batch starts beside it."""

        def run_and_release() -> None:
            try:
                run_task()
            finally:
                self.state.background_dispatch_key = None

        self.wait_for_background()
        self.state.background_dispatch_key = message.dispatch_key
        self._background_tasks = [self._background.submit(run_and_release)]

    def wait_for_background(self) -> None:
        wait(self._background_tasks)


class LeasedTask(BaseTask):  # type: ignore[misc, valid-type]
    """A task that raises is dropped: the reconciler sees that its dispatch has stopped, and repeats it."""

    runtime: ClassVar[WorkerRuntime]
    typing = False

    def __call__(self, body: dict[str, Any]) -> None:
        runtime, message = self.runtime, MESSAGE_ADAPTER.validate_python(body)
        repositories = runtime.repositories.open_collection(message.collection)
        runtime.state.current_dispatch_key, runtime.state.current_stage = message.dispatch_key, self.stage
        try:
            with self._report_errors(repositories, message):
                runtime.send_heartbeat()
                if not repositories.leases.is_lease_current(message):
                    runtime.context = None
                    repositories.root_store.delete_prefix(message.intermediate_prefix)
                elif not isinstance(message, BatchMessage):
                    self._run_task(repositories, message, repositories, runtime.settings, message)
                else:
                    context = runtime.get_context(message)
                    run_task = partial(self._run_task, repositories, message, context)
                    if self.stage == Stage.RECOGNISE and not context.local_task_count:
                        runtime.finish_in_background(message, run_task)
                    else:
                        run_task()
        finally:
            runtime.state.current_dispatch_key = runtime.state.current_stage = None
            if runtime.context and not runtime.context.local_task_count:
                runtime.context = None

    @property
    def stage(self) -> str:
        return str(self.name.removeprefix(TASK_PREFIX))

    def _run_task(self, repositories: Repositories, message: JobMessage, *arguments: object) -> None:
        with self._report_errors(repositories, message):
            started_at = time.perf_counter()
            self.run(*arguments)
            seconds = time.perf_counter() - started_at
            repositories.metrics.increment_counters(
                {f"tasks/{self.stage}": 1, f"seconds/{self.stage}": seconds}
            )

    @contextmanager
    def _report_errors(self, repositories: Repositories, message: JobMessage) -> Iterator[None]:
        fields = {"job": message.job_key, "batch": getattr(message, "batch_index", None), "stage": self.stage}
        try:
            yield
        except StaleMessageError:
            log.info("dropped a stale message", extra=fields)
        except OutageError as error:
            log.warning("task stopped: %s", error, extra=fields)
            repositories.progress.set_job_error(message.job_id, str(error), retryable=True)
        except Exception as error:
            is_expected = isinstance(error, FacelineError)
            log.warning("task stopped: %s", error, extra=fields, exc_info=not is_expected)
            text = f"a fault in the {self.stage} stage: {error if is_expected else repr(error)}"
            repositories.progress.set_job_error(message.job_id, text, retryable=False)
