"""Sending messages to tasks, by name, so that the sender need not import them."""

from kombu.exceptions import OperationalError
from redis.exceptions import RedisError

from faceline.coordination.messages import BatchMessage, JobMessage, ShardGroup, Stage
from faceline.errors import OutageError
from faceline_workers.celery import TASK_PREFIX, app


def send_message(task: str, message: JobMessage, queue_name: str | None = None) -> None:
    """Send to `queue_name`, or else by the configured route; `recognise` goes to every shard group."""
    queue_names, description = [queue_name], f"job {message.job_id}"
    if isinstance(message, BatchMessage):
        description += f", batch {message.batch_index}, round {message.round_index}"
        if task == Stage.RECOGNISE and not queue_name:
            queue_names = [group.queue_name for group in ShardGroup.list_groups(message.group_count)]
    signature = app.signature(TASK_PREFIX + task, [message.model_dump(mode="json")], argsrepr=description)
    suffix = f"{getattr(message, 'round_index', 0)}.{task}"
    try:
        for index, name in enumerate(queue_names):
            options = {"queue": name} if name else {}
            signature.apply_async(task_id=f"{message.dispatch_key}#{suffix}.{index}", **options)  # type: ignore[arg-type]
    except (OperationalError, RedisError) as error:
        raise OutageError(f"Redis does not answer ({error})") from None
