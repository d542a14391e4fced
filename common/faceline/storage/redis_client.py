"""The Redis connection: key prefix, error translation and locks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, LockError, RedisError
from redis.retry import Retry

from faceline.errors import FacelineError, InvalidInputError, OutageError

LOCK_TTL_SECONDS = 5
LOCK_RENEWAL_INTERVAL_SECONDS = 1
DAY_SECONDS = 24 * 3600


def get_key_prefix(namespace: str) -> str:
    return f"faceline:{namespace}"


class RedisClient:
    def __init__(self, url: str, namespace: str) -> None:
        self.prefix = get_key_prefix(namespace)
        try:
            self._redis = Redis.from_url(
                url, socket_connect_timeout=2, socket_timeout=10, retry=Retry(NoBackoff(), 1)
            )
        except ValueError:  # Its message may contain the password.
            raise InvalidInputError("FACELINE_REDIS_URL is written redis://:password@host:port/0.") from None

    def get_key(self, *components: object) -> str:
        return self.prefix + ":".join(map(str, components))

    @contextmanager
    def translate_errors(self) -> Iterator[Any]:
        """Yield the redis-py client. Every failure but a wrong password becomes an OutageError."""
        try:
            yield self._redis
        except AuthenticationError:
            raise FacelineError("Redis refuses the password in FACELINE_REDIS_URL.") from None
        except RedisError as error:
            raise OutageError(f"Redis does not answer ({error})") from None

    def clear_namespace(self) -> None:
        with self.translate_errors() as redis:
            for key in redis.scan_iter(f"{self.prefix}*", count=1000):
                redis.delete(key)

    def pop_items(self, name: str, timeout_seconds: float, max_count: int) -> list[bytes]:
        """Wait for the first item of the list `name`, and pop it with those that follow."""
        with self.translate_errors() as redis:
            first = redis.blpop([self.get_key(name)], timeout_seconds)
            return [first[1], *(redis.lpop(self.get_key(name), max_count) or [])] if first else []

    def is_locked(self, name: str) -> bool:
        with self.translate_errors() as redis:
            return bool(redis.exists(self.get_key("lock", name)))

    @contextmanager
    def hold_lock(self, name: str) -> Iterator[threading.Event]:
        """Wait for a lock that expires with its process. The yielded event is set if the lock is lost.

        Locks only avoid duplicate work and show liveness; conditional writes provide the correctness.
        """
        with self.translate_errors() as redis:
            key = self.get_key("lock", name)
            lock = redis.lock(key, timeout=LOCK_TTL_SECONDS, sleep=0.05, thread_local=False)
            lock.acquire()
        lost, released = threading.Event(), threading.Event()

        def renew_lock() -> None:
            while not released.wait(LOCK_RENEWAL_INTERVAL_SECONDS):
                with suppress(RedisError):
                    try:
                        lock.reacquire()
                    except LockError:
                        lost.set()
                        lock.acquire(blocking=False)

        threading.Thread(target=renew_lock, daemon=True).start()
        try:
            yield lost
        finally:
            released.set()
            with suppress(RedisError):
                lock.release()
