"""The keys in Faceline's bucket. No key contains text that a user wrote, but for collection names.

Keys are relative to a collection's prefix, except those of the inboxes, the open-job markers, the
intermediate objects, the outbox and the collection registry, so that one listing covers all collections.
"""

from faceline.collection_names import DEFAULT_COLLECTION

INBOX_PREFIX = "inbox/"
NAMED_INBOXES_PREFIX = "inboxes/"
ALL_INBOXES_PREFIX = "inbox"
COLLECTIONS_KEY = "collections.json"
JOBS_PREFIX = "jobs/"
JOB_ORDER_PREFIX = "job-order/"
OPEN_JOBS_PREFIX = "open/"
INTERMEDIATE_PREFIX = "scratch/"
OUTBOX_PREFIX = "outbox/"
DISPOSABLE_PREFIX = "disposable/"
"""Copies of users' data that can be read or sent again. Erasures and deletions remove all of them."""
ENROLLMENT_PARTS_PREFIX = f"{DISPOSABLE_PREFIX}enrollment-parts/"
NAME_CACHE_PREFIX = f"{DISPOSABLE_PREFIX}names/"
VERSIONS_PREFIX = "models/versions/"
ARTIFACTS_PREFIX = "models/parts/"
GALLERY_PHOTOS_PREFIX = "gallery/photos/"
ACTIVE_VERSION_KEY = "models/active.json"
PERSON_REGISTRY_KEY = "gallery/people.json"
REGISTRY_SNAPSHOTS_PREFIX = "gallery/snapshots/"
TOMBSTONES_KEY = "gallery/erased.json"


def get_collection_prefix(collection: str) -> str:
    return "" if collection == DEFAULT_COLLECTION else f"collections/{collection}/"


def get_inbox_prefix(collection: str) -> str:
    return INBOX_PREFIX if collection == DEFAULT_COLLECTION else f"{NAMED_INBOXES_PREFIX}{collection}/"


def get_inbox_collection(key: str) -> str:
    """Return the collection name in an inbox object's key, or an empty name if it has none."""
    name, separator, _ = key.removeprefix(NAMED_INBOXES_PREFIX).partition("/")
    if key.startswith(INBOX_PREFIX):
        return DEFAULT_COLLECTION
    return name if key.startswith(NAMED_INBOXES_PREFIX) and separator and name != DEFAULT_COLLECTION else ""


def get_job_key(job_id: str) -> str:
    return f"{JOBS_PREFIX}{job_id}.json"


def get_job_prefix(job_id: str) -> str:
    return f"data/{job_id}/"


def get_manifest_key(job_id: str, batch_index: int) -> str:
    return f"{get_job_prefix(job_id)}manifests/{batch_index:08}.json"


def get_upload_key(job_id: str, batch_index: int) -> str:
    return f"{get_job_prefix(job_id)}uploads/{batch_index:08}"


def get_result_key(job_id: str, batch_index: int) -> str:
    return f"{get_job_prefix(job_id)}results/{batch_index:08}"


def get_job_index_key(job_id: str) -> str:
    return f"{get_job_prefix(job_id)}index.json"


def get_clusters_key(job_id: str) -> str:
    return f"{get_job_prefix(job_id)}groups.json"


def get_version_key(name: str) -> str:
    return f"{VERSIONS_PREFIX}{name}.json"


def get_person_prefix(person_id: int) -> str:
    return f"{GALLERY_PHOTOS_PREFIX}{person_id}/"


def get_gallery_photo_key(person_id: int, photo_id: int) -> str:
    return f"{get_person_prefix(person_id)}{photo_id:016x}"


def get_gallery_crop_key(person_id: int, photo_id: int, crop_format: str) -> str:
    return f"{get_gallery_photo_key(person_id, photo_id)}.{crop_format}.jpg"
