"""Fault injection. Each method returns once the affected component is free to recover."""

import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.chaos.proxy import FaultProxy, HttpMessage, NetworkFault
from faceline.coordination.heartbeats import HEARTBEAT_TTL_SECONDS
from faceline.coordination.messages import JOB_TASKS_QUEUE, list_queue_names
from faceline.errors import FacelineError, OutageError
from faceline.gallery.repository import GALLERY_LOCK
from faceline.retry import retry_on_outage
from faceline_workers.local.stack import Stack
from faceline_workers.scheduler.policy import GRACE_SECONDS

WORKERS = ("worker-1", "worker-2")
LEASE_EXPIRY_SECONDS = HEARTBEAT_TTL_SECONDS + GRACE_SECONDS + 1.5
FAULT_SECONDS = 1.5


@contextmanager
def mount_resizable_disk(directory: Path) -> Iterator[bool]:
    """Mount a file system whose size can be changed. Yields False without the privilege to mount."""
    directory.mkdir(parents=True)
    mounted = (
        bool(shutil.which("mount"))
        and not subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=50%", "none", directory], capture_output=True
        ).returncode
    )
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


class FaultInjector:
    def __init__(self, stack: Stack, proxy: FaultProxy, disk: Path | None, rng: random.Random) -> None:
        self._stack, self._repositories, self._proxy = stack, stack.repositories, proxy
        self._disk, self._rng = disk, rng

    def list_faults(self) -> list[Callable[[], None]]:
        return [
            *(
                self.kill_worker,
                self.terminate_worker,
                self.freeze_worker,
                self.stop_all_workers,
                self.kill_trainer,
            ),
            *(self.kill_intake, self.kill_reconciler, self.kill_api, self.kill_indexer, self.delete_catalog),
            *(self.restart_redis, self.flush_redis, self.duplicate_messages, self.kill_minio),
            *(self.delay_requests, self.fail_requests, self.lose_write_responses),
            *([self.fill_disk] if self._disk else []),
        ]

    def terminate_worker(self) -> None:
        self._send_signal(self._rng.choice(WORKERS), signal.SIGTERM)

    def kill_indexer(self) -> None:
        self._send_signal("indexer", signal.SIGKILL)

    def delete_catalog(self) -> None:
        shutil.rmtree(self._stack.settings.home / "catalog", ignore_errors=True)

    def delay_requests(self) -> None:
        self._set_proxy_attribute("latency_seconds", 0.3)

    def fail_requests(self) -> None:
        self._set_proxy_attribute("failure_rate", 0.3)

    def lose_write_responses(self) -> None:
        def choose_fault(request: HttpMessage) -> NetworkFault | None:
            return NetworkFault.LOST_RESPONSE if request.method == "PUT" and random.random() < 0.5 else None

        self._set_proxy_attribute("intercept", choose_fault)

    def kill_worker(self) -> None:
        self._send_signal(self._rng.choice(WORKERS), signal.SIGKILL)

    def kill_intake(self) -> None:
        self._send_signal("intake", signal.SIGKILL)

    def kill_reconciler(self) -> None:
        self._send_signal("reconciler", signal.SIGKILL)

    def kill_api(self) -> None:
        self._send_signal("api", signal.SIGKILL)

    def restart_redis(self) -> None:
        with self._stop_child("redis"):
            time.sleep(self._rng.choice([0, 1, 7]))

    def freeze_worker(self) -> None:
        worker = self._rng.choice(WORKERS)
        self._send_signal(worker, signal.SIGSTOP)
        time.sleep(LEASE_EXPIRY_SECONDS)
        self._send_signal(worker, signal.SIGCONT)

    def flush_redis(self) -> None:
        with self._repositories.redis.translate_errors() as redis:
            redis.flushall()

    def kill_minio(self) -> None:
        with self._stop_child("minio"):
            time.sleep(self._rng.uniform(0, 2))

    def stop_all_workers(self) -> None:
        with self._stop_child(WORKERS[0]), self._stop_child(WORKERS[1]):
            self._wait_for_reported_cause("candidates stage")

    def duplicate_messages(self) -> None:
        cluster = self._repositories.heartbeats.get_cluster_state()
        queue_names = [*list_queue_names(cluster.group_count), *(w.local_queue_name for w in cluster.workers)]
        duplicated, deadline = set(), time.monotonic() + FAULT_SECONDS
        while time.monotonic() < deadline or not duplicated:
            with self._repositories.redis.translate_errors() as redis:
                for queue in map(self._repositories.redis.get_key, queue_names):
                    for message in set(redis.lrange(queue, 0, -1)) - duplicated:
                        redis.rpush(queue, message)
                        duplicated.add(message)
            time.sleep(0.02)

    def fill_disk(self) -> None:
        filler = self._disk / "filler"
        used = shutil.disk_usage(self._disk).used
        subprocess.run(["mount", "-o", f"remount,size={used + (64 << 20)}", self._disk], check=True)
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        self._wait_for_reported_cause("object store")
        filler.unlink()
        subprocess.run(["mount", "-o", "remount,size=50%", self._disk], check=True)

    def kill_trainer(self) -> None:
        """Kill the worker that holds the gallery lock, before it activates the new version."""
        client = self._stack.client
        while True:
            job = retry_on_outage(lambda: client.models.train(shards=self._rng.randint(32, 64)))
            while not client.jobs.status(job.id).ended:
                for _ in range(20):
                    is_publishing = self._repositories.redis.is_locked(GALLERY_LOCK)
                    if is_publishing and self._kill_job_task_worker(job.id):
                        return
                    time.sleep(0.01)

    def _kill_job_task_worker(self, job_id: str) -> bool:
        for worker in self._repositories.heartbeats.get_cluster_state().workers:
            if worker.current_stage == JOB_TASKS_QUEUE and job_id in (worker.current_dispatch_key or ""):
                for name in WORKERS:
                    process = self._stack.supervisor.children[name].process
                    if process and worker.id.endswith(f":{process.pid}"):
                        process.kill()
                        return True
        return False

    def _set_proxy_attribute(self, name: str, value: object) -> None:
        previous_value = getattr(self._proxy, name)
        setattr(self._proxy, name, value)
        time.sleep(FAULT_SECONDS)
        setattr(self._proxy, name, previous_value)

    def _wait_for_reported_cause(self, cause: str) -> None:
        """Assert that some job reports `cause` in `waiting_for`."""
        client, deadline = self._stack.client, time.monotonic() + 60
        while time.monotonic() < deadline:
            with suppress(OutageError, FacelineError):
                for job_id in self._stack.repositories.jobs.list_open_job_keys():
                    with suppress(FacelineError):  # A job of another collection, or one that has gone.
                        if any(cause in message for message in client.jobs.status(job_id).waiting_for):
                            return
            with suppress(OutageError, FacelineError):
                if any(cause in message for job in client.jobs.list() for message in job.waiting_for):
                    return
            time.sleep(0.25)
        raise AssertionError(f"no job's status names {cause!r}")

    def _send_signal(self, name: str, number: signal.Signals) -> None:
        while (process := self._stack.supervisor.children[name].process) is None:
            time.sleep(0.05)
        process.send_signal(number)

    @contextmanager
    def _stop_child(self, name: str) -> Iterator[None]:
        child = self._stack.supervisor.stop(name)
        try:
            yield
        finally:
            self._stack.supervisor.start(child.name, child.command, child.environment)
