"""Leave-one-out probes: gallery prototypes that serve as impostor queries and as genuine queries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faceline.arrays import Floats, Ids
from faceline.recognition.shards import Shard

MAX_PROBE_COUNT, MIN_PROBE_COUNT = 2048, 256
MAX_MULTIPLICATIONS = 1e10  # The budget for searching with all probes, before pruning.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class LeaveOneOutProbes:
    rows: Ids
    """(t,): indices into the concatenated prototypes of the shards."""
    person_ids: Ids
    """(t,)."""
    queries: Floats
    """(t, d)."""
    mates: Floats
    """(m, d): the remaining prototypes of each probe's person."""
    mate_probe_indices: Ids
    """(m,): the probe that each of `mates` belongs to."""


def sample_probes(shards: Sequence[Shard], excluded_ids: Ids) -> LeaveOneOutProbes:
    """Sample prototypes of people outside `excluded_ids`, independently of the sharding."""
    counts = np.concatenate([np.diff(shard.row_offsets) for shard in shards])
    person_ids = np.concatenate([shard.person_ids for shard in shards]).repeat(counts)
    ranks = np.arange(len(person_ids)) - (np.cumsum(counts) - counts).repeat(counts)
    dimensions = shards[0].centroids.shape[1]
    budget = MAX_MULTIPLICATIONS / (len(person_ids) * dimensions)
    probe_count = int(np.clip(budget, MIN_PROBE_COUNT, MAX_PROBE_COUNT))
    # Order by rank within the person, then by a hash of the person id.
    keys = ranks << 52 | (person_ids.astype(np.uint64) * HASH_MULTIPLIER >> np.uint64(12)).astype(np.int64)
    rows = np.flatnonzero(~np.isin(person_ids, excluded_ids))
    if len(rows) > probe_count:
        rows = rows[np.argpartition(keys[rows], probe_count)[:probe_count]]
    rows = rows[np.argsort(keys[rows])]

    shard_indices = np.searchsorted(np.cumsum([len(shard.photo_ids) for shard in shards]), rows, side="right")
    queries = np.empty((len(rows), dimensions), np.float32)
    mates = []
    for probe_index, (row, shard_index) in enumerate(zip(rows, shard_indices, strict=True)):
        shard = shards[shard_index]
        prototypes = shard.get_prototypes(int(shard.person_ids.searchsorted(person_ids[row])))
        queries[probe_index] = prototypes[ranks[row]]
        mates.append(prototypes[np.arange(len(prototypes)) != ranks[row]])
    probe_indices = np.repeat(np.arange(len(rows)), [len(prototypes) for prototypes in mates])
    return LeaveOneOutProbes(
        rows, person_ids[rows], queries, np.concatenate([queries[:0], *mates]), probe_indices
    )
