"""The Celery app: `celery -A faceline_workers worker -Q segment`.

Celery only carries messages. It loses some when a worker or Redis dies, even with late acknowledgement, so
tasks are acknowledged early, and the reconciler redelivers the batches that are lost.
"""

import os
import ssl
from typing import Any

from celery import Celery

from faceline.coordination.messages import ALL_SHARDS, JOB_TASKS_QUEUE, Stage
from faceline.settings import Settings
from faceline.storage.redis_client import get_key_prefix
from faceline_workers import ONE_THREAD

TASK_PREFIX = "faceline."
FOREIGN_VARIABLES = (
    "BROKER_URL",
    "BROKER_READ_URL",
    "BROKER_WRITE_URL",
    "RESULT_BACKEND",
    "CONFIG_MODULE",
    "LOADER",
)
"""With the prefix CELERY_, these override the configuration, and could only be meant for another app."""
TASK_QUEUES = {
    Stage.RECOGNISE: ALL_SHARDS.queue_name,
    Stage.SELECT: Stage.SELECT,
    Stage.CANDIDATES: Stage.CANDIDATES,
    JOB_TASKS_QUEUE: JOB_TASKS_QUEUE,
    Stage.SEGMENT: Stage.SEGMENT,
}
"""In order of priority: later stages first, so that batches finish before others start."""


def build_configuration(settings: Settings) -> dict[str, Any]:
    url = settings.redis_url.get_secret_value() if settings.redis_url else "redis://"
    return {
        "broker_url": url,
        # Without options, Kombu accepts any certificate.
        "broker_use_ssl": url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
        "broker_transport_options": {
            "global_keyprefix": get_key_prefix(settings.namespace),
            "ack_emulation": False,
            "queue_order_strategy": "priority",
            "priority_steps": [0],
            "socket_connect_timeout": 2,
        },
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_routes": {TASK_PREFIX + task: {"queue": str(queue)} for task, queue in TASK_QUEUES.items()},
        "task_publish_retry_policy": {"max_retries": 1},
        "task_ignore_result": True,
        "task_send_sent_event": settings.task_events,
        "worker_send_task_events": settings.task_events,
        # The prefork pool crashes when Redis dies under it, and forked children can hang in native code.
        "worker_pool": "solo",
        "worker_concurrency": 1,
        "worker_consumer": "faceline_workers.tasks.worker:FixedRetryConsumer",
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_enable_remote_control": False,
        "worker_hijack_root_logger": False,
        "worker_redirect_stdouts": False,
    }


os.environ.update(ONE_THREAD | os.environ)
for variable in FOREIGN_VARIABLES:
    os.environ.pop(f"CELERY_{variable}", None)
app = Celery(
    "faceline",
    include=[
        f"faceline_workers.tasks.{name}"
        for name in ("extraction", "recognition", "job_tasks", "worker", "shutdown")
    ],
)
app.add_defaults(lambda: build_configuration(Settings.load()))
