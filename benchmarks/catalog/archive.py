"""A generated archive: a gallery and batch results in the real formats, with generated embeddings."""

import hashlib
from datetime import UTC, datetime, timedelta

import numpy as np

from faceline.coordination.messages import ALL_SHARDS
from faceline.gallery.registry import PersonKey
from faceline.gallery.table import GalleryTable
from faceline.jobs.payloads import BatchResult
from faceline.jobs.types import JobState, PhotoJob, create_job_id
from faceline.media.jpeg import encode_jpeg
from faceline.pipeline.identification import identify_pages
from faceline.pipeline.page_results import PageResult, StoredFace, stack_features
from faceline.pipeline.stages import extract_file
from faceline.storage.object_keys import get_result_key
from faceline.synthetic import portrait

BATCH_FILES = 96
JOB_FILES = 1000 * BATCH_FILES
ENROLLED_COUNT = 1000
STRANGER_COUNT = 50_000
ENROLLED_FRACTION = 0.5
NEWCOMER = ENROLLED_COUNT + STRANGER_COUNT
"""The identity whose embedding is that of a synthetic portrait, for a real search and a real enrollment."""
NEWCOMER_FRACTION = 0.0005
NOISE = 0.7
MAGNITUDE = 12.6
CROP = bytes(range(256)) * 16
FIRST_DATE = datetime(2005, 1, 1)


def create_newcomer_photo(shot):
    return encode_jpeg(portrait(0, shot)[0]).tobytes()


def format_name(identity):
    return f"Person {identity}"


class GeneratedArchive:
    """Two faces a photo. Half show 1,000 enrolled people, by Zipf's law; the rest show 50,000 strangers."""

    def __init__(self, repositories, photo_count):
        self._repositories, self._photo_count = repositories, photo_count
        self._centers = self._sample_directions(np.random.default_rng(0), NEWCOMER + 1)
        (page,) = extract_file(
            repositories.gallery.get_active_model().recipe, create_newcomer_photo(0), "a.jpg"
        )
        self._centers[NEWCOMER] = page.faces[0].features / np.linalg.norm(page.faces[0].features)

    def get_identities(self, first_photo):
        """Return the identities of the faces of the batch that starts with this photo."""
        rng, weights = np.random.default_rng([1, first_photo]), 1 / np.arange(1, ENROLLED_COUNT + 1)
        draws = rng.random(2 * BATCH_FILES)
        enrolled = rng.choice(ENROLLED_COUNT, len(draws), p=weights / weights.sum())
        strangers = ENROLLED_COUNT + rng.integers(STRANGER_COUNT, size=len(draws))
        return np.select(
            [draws < NEWCOMER_FRACTION, draws < ENROLLED_FRACTION], [NEWCOMER, enrolled], strangers
        )

    def enroll_gallery(self):
        keys = [PersonKey(format_name(identity)) for identity in range(ENROLLED_COUNT)]
        ids = np.repeat(self._repositories.people.update_registry(lambda r: r.register_people(keys)), 4)
        features = self._sample_features(np.random.default_rng(2), np.repeat(np.arange(ENROLLED_COUNT), 4))
        photo_ids = np.random.default_rng(3).integers(1 << 62, size=len(ids))
        rows = GalleryTable(ids, photo_ids, ids, np.ones((len(ids), 3), np.float32), ids > 0, features)
        self._repositories.gallery.publish_change("generated", lambda editor: editor.add_rows(rows))

    def write_job(self, first_photo, photo_count):
        """Store a finished job. Its title is the number of its first photo."""
        repositories = self._repositories
        model, job_id = repositories.gallery.get_active_model(), create_job_id()
        starts, counts = range(first_photo, first_photo + photo_count, BATCH_FILES), {}

        def generate_objects():
            for batch_index, start in enumerate(starts):
                result = self._create_result(
                    model, start, min(BATCH_FILES, first_photo + photo_count - start)
                )
                counts[batch_index] = result.compute_counts()
                yield get_result_key(job_id, batch_index), result.serialize()

        repositories.store.put_objects(generate_objects())
        job = PhotoJob(
            id=job_id,
            title=str(first_photo),
            state=JobState.DONE,
            ended=datetime.now(UTC),
            model=model.version.name,
            crop_format=model.version.crop_format,
            batch_count=len(starts),
            file_count=photo_count,
            counts=repositories.jobs.update_index(job_id, counts),
        )
        repositories.jobs.create_job(job)
        return job

    def _create_result(self, model, first_photo, count):
        identities = self.get_identities(first_photo)[: 2 * count]
        features = self._sample_features(np.random.default_rng([4, first_photo]), identities)
        faces = [
            StoredFace(
                box=(x + 0.25, 410.5, 301.75, 380.25),
                landmarks=((x + 90.5, 560.25), (x + 210.75, 561.5), (x + 150.25, 700.75)),
                quality=0.9375,
                is_identifiable=True,
                features=vector,
                crop=CROP,
            )
            for x, vector in zip([500, 2000] * count, features, strict=True)
        ]
        pages = [self._create_page(first_photo + i, i, faces[2 * i : 2 * i + 2]) for i in range(count)]
        searches = [model.search_group(ALL_SHARDS, stack_features(faces))]
        identify_pages(pages, searches, model.recipe.matcher, model.calibration, fpir=0.01, unique_names=True)
        version = model.version
        return BatchResult(
            pages=pages,
            model=version.name,
            feature_space_digest=version.feature_space_digest,
            crop_format=version.crop_format,
        )

    def _create_page(self, number, file_index, faces):
        taken_at = FIRST_DATE + timedelta(seconds=int(20 * 365 * 86400 * number / self._photo_count))
        photo_id = hashlib.sha256(b"%d" % number).hexdigest()
        return PageResult(
            file_index=file_index,
            source=f"archive/{taken_at:%Y/%m-%d}/IMG_{number:07}.jpg",
            status="done",
            size=(4000, 3000),
            attempt_count=1,
            faces=faces,
            photo_id=photo_id,
            picture_id=photo_id[32:],
            taken_at=taken_at,
        )

    def _sample_features(self, rng, identities):
        features = self._centers[identities] + NOISE * self._sample_directions(rng, len(identities))
        return (MAGNITUDE * features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32)

    @staticmethod
    def _sample_directions(rng, count):
        vectors = rng.standard_normal((count, 128), np.float32) * np.linspace(1.5, 0.3, 128, dtype=np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
