"""The Celery app as Celery's own commands see it, and the hand-over between stages."""

import os
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from celery import Celery
from PIL import Image

from faceline.coordination.messages import Stage
from faceline.storage.object_keys import INTERMEDIATE_PREFIX
from faceline_workers.celery import build_configuration
from tests.stacks import get_names_by_file, load_ground_truth, start_stack, wait_for_job, wait_until

CELERY = [sys.executable, "-m", "celery", "-A", "faceline_workers"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory, portraits):
    with start_stack(tmp_path_factory.mktemp("home"), task_events=True) as stack:
        stack.client.enroll(portraits / "gallery")
        yield stack


@pytest.fixture(scope="module")
def sources(portraits, tmp_path_factory):
    """The portraits, and a blank photo that is re-queued for every attempt."""
    Image.new("RGB", (200, 200)).save(blank := tmp_path_factory.mktemp("blank") / "blank.png")
    return [portraits / "photos", blank]


def run_counting_handovers(stack, sources):
    """Run a job, and return its names and the number of hand-overs through shared queues."""
    with stack.repositories.redis.translate_errors() as redis, redis.monitor() as monitor:
        job = wait_for_job(stack.client, stack.client.submit(sources))
        redis.echo("end-of-job")
        queues = []
        while "end-of-job" not in (command := monitor.next_command()["command"]):
            if command.startswith("LPUSH"):
                queues.append(command.split()[1].removeprefix("faceline:"))
    shared_count = sum(queue in ("candidates", "select", "recognise.0of1") for queue in queues)
    return get_names_by_file(stack.client.results(job.id)), shared_count


def test_report_shows_the_configuration_without_the_password(stack):
    environment = os.environ | stack.settings.to_environment()
    report = subprocess.run(
        [*CELERY, "report"], env=environment, capture_output=True, text=True, check=True
    ).stdout

    assert "faceline.segment" in report
    assert stack.settings.redis_url.get_secret_value().split(":")[2].partition("@")[0] not in report


def test_task_events_show_each_stage_and_the_requeued_pages(stack, sources):
    observer, received = Celery(set_as_current=False), []
    observer.conf.update(build_configuration(stack.settings))
    with observer.connection_for_read() as connection:
        receiver = observer.events.Receiver(connection, handlers={"*": received.append})

        def capture_events():
            with suppress(Exception):
                receiver.capture(wakeup=False)

        threading.Thread(target=capture_events, daemon=True).start()
        wait_until(lambda: received)  # A worker's heartbeat event.
        wait_for_job(stack.client, stack.client.submit(sources))

        def list_tasks():
            return {
                (e["name"], e["args"].rpartition(", ")[2]) for e in received if e["type"] == "task-received"
            }

        expected = {(f"faceline.{stage}", "round 0") for stage in Stage} | {("faceline.segment", "round 1")}
        wait_until(lambda: list_tasks() >= expected)
        receiver.should_stop = True


def test_dedicated_celery_workers_give_the_answers_of_a_local_hand_over(stack, sources, portraits):
    local_names, local_count = run_counting_handovers(stack, sources)
    stack.supervisor.stop("worker-1")
    environment = os.environ | stack.settings.to_environment()
    for queues in ("segment", "candidates", "select,recognise"):
        stack.supervisor.start(queues, [*CELERY, "worker", "-Q", queues], environment)
    wait_until(lambda: sorted(len(worker.stages) for worker in stack.client.health().workers) == [1, 1, 2])

    remote_names, remote_count = run_counting_handovers(stack, sources)

    assert local_count == 0 < remote_count
    assert remote_names == local_names
    assert all(
        local_names[source] == [person] for source, person in load_ground_truth(portraits).items() if person
    )
    assert list(stack.repositories.store.list_objects(INTERMEDIATE_PREFIX)) == []
