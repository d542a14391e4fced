"""The fan-in barrier at which the shard groups' searches of one batch meet."""

import json

from faceline.coordination.messages import BatchMessage, JobMessage, ShardGroup
from faceline.storage.redis_client import DAY_SECONDS, RedisClient

KEY_NAME = "barrier"
ROUNDS_FIELD = "rounds"


class SearchBarrier:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def add_search_result(
        self, message: BatchMessage, group: ShardGroup, epoch: int, matches: bytes
    ) -> dict[int, list[bytes]] | None:
        """Add one group's `matches`. Once none is missing, return every group's matches by round.

        Searches from different erasure epochs never complete a barrier; such a batch is redelivered.
        """
        key = self._redis.get_key(KEY_NAME, message.dispatch_key)
        fields = {f"{epoch}/{message.round_index}/{group}": matches}
        if message.is_final_round:
            fields[ROUNDS_FIELD] = json.dumps(message.partial_result_rounds).encode()
        with self._redis.translate_errors() as redis, redis.pipeline() as pipeline:
            pipeline.hset(key, mapping=fields).expire(key, DAY_SECONDS).hgetall(key)
            fields = {name.decode(): value for name, value in pipeline.execute()[-1].items()}
        groups = ShardGroup.list_groups(message.group_count)
        try:
            rounds = json.loads(fields[ROUNDS_FIELD])
            return {index: [fields[f"{epoch}/{index}/{group}"] for group in groups] for index in rounds}
        except KeyError:
            return None

    def delete_barrier(self, message: JobMessage) -> None:
        with self._redis.translate_errors() as redis:
            redis.delete(self._redis.get_key(KEY_NAME, message.dispatch_key))
