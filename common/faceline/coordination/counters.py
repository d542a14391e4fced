"""Counters in Redis: crashes by page, and the totals behind `/metrics`."""

from faceline.coordination.messages import JobMessage
from faceline.storage.redis_client import DAY_SECONDS, RedisClient


class CrashCounter:
    """Counts how often a step has started without returning. Counts outlive a lost dispatch."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def increment_crash_count(self, message: JobMessage, step: str) -> int:
        key = self._redis.get_key("crashes", message.lease_key)
        with self._redis.translate_errors() as redis, redis.pipeline() as pipeline:
            return int(pipeline.hincrby(key, step).expire(key, DAY_SECONDS).execute()[0])

    def reset_crash_count(self, message: JobMessage, step: str) -> None:
        with self._redis.translate_errors() as redis:
            redis.hdel(self._redis.get_key("crashes", message.lease_key), step)

    def delete_crash_counts(self, message: JobMessage) -> None:
        with self._redis.translate_errors() as redis:
            redis.delete(self._redis.get_key("crashes", message.lease_key))


class MetricCounters:
    def __init__(self, redis: RedisClient) -> None:
        self._redis, self._key = redis, redis.get_key("counters")

    def increment_counters(self, amounts: dict[str, float]) -> None:
        with self._redis.translate_errors() as redis, redis.pipeline(transaction=False) as pipeline:
            for name, amount in amounts.items():
                pipeline.hincrbyfloat(self._key, name, amount)
            pipeline.execute()

    def get_counters(self) -> dict[str, float]:
        with self._redis.translate_errors() as redis:
            return {name.decode(): float(value) for name, value in redis.hgetall(self._key).items()}
