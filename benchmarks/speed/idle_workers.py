"""Real workers whose extraction is replaced by a sleep. Arguments: worker count, seconds per photo."""

import gc
import os
import sys
import time

import numpy as np

from faceline.coordination.messages import Stage
from faceline.pipeline import stages as pipeline
from faceline.pipeline.page_results import StoredFace
from faceline.schemas import Status
from faceline.settings import Settings
from faceline_workers import GC_THRESHOLD
from faceline_workers.tasks.worker import run_worker

COUNT, SECONDS_PER_PHOTO = int(sys.argv[1]), float(sys.argv[2])
FEATURES = 384


def simulate_stage(pages):
    time.sleep(SECONDS_PER_PHOTO / 3 * len(pages))
    return pipeline.PendingPages(pages, [])


def simulate_select(self, pending):
    pages = simulate_stage(pending.active).active
    points = np.random.default_rng().standard_normal((len(pages), FEATURES), np.float32) / FEATURES**0.5
    for page, features in zip(pages, points, strict=True):
        face = StoredFace(
            box=(0, 0, 1, 1),
            landmarks=((0, 0),) * 3,
            quality=1,
            is_identifiable=True,
            features=features,
            crop=b"-",
        )
        page.status, page.attempt_count, page.faces = Status.DONE, 1, [face]
    return pages, []


pipeline.Extraction.run_segment = lambda self, pages: simulate_stage(pages)
pipeline.Extraction.run_candidates = lambda self, pending: simulate_stage(pending.active)
pipeline.Extraction.run_select = simulate_select
import faceline.recipes.eigenface  # noqa: E402, F401  Once, before the forks.

gc.set_threshold(GC_THRESHOLD)
for _ in range(COUNT - 1):
    if os.fork() == 0:
        break
run_worker(Settings(), ",".join(Stage), "0/1")
