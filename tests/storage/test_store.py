import gzip
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
import redis

from faceline.errors import FacelineError
from faceline.gallery.loaded_models import LoadedModels
from faceline.gallery.model_cache import ModelCache
from faceline.jobs.manifests import ManifestEntry
from faceline.jobs.payloads import BatchResult
from faceline.pipeline.page_results import PageResult
from faceline.recipes import RuntimeOptions
from faceline.storage import object_keys
from faceline.storage.array_codec import serialize_arrays
from faceline.storage.s3_errors import UnreadableObjectError
from tests.stacks import TIMEOUT_SECONDS, create_s3_client


@pytest.fixture(scope="module")
def repositories(stack):
    return stack.repositories


def test_conditional_put_lets_exactly_one_writer_succeed(repositories):
    store = repositories.store
    assert store.create_object("key", b"first")
    _, etag = store.get_with_etag("key")

    assert not store.create_object("key", b"second" * 500_000)
    assert store.put_if_unchanged("key", b"third", etag)
    assert not store.put_if_unchanged("key", b"fourth", etag)
    assert store.get_object("key") == b"third"


def test_get_all_preserves_order_and_reports_missing_keys(repositories):
    objects = {f"many/{n} +%#é": bytes([n]) * 5000 * n for n in range(50)}
    repositories.store.put_objects(objects.items())

    assert list(repositories.store.get_objects(["many/absent", *objects])) == [None, *objects.values()]


@pytest.mark.parametrize("file_indices", [(0, 1, 2, 3), (1, 3), (2,)])
def test_any_subset_of_a_batch_upload_can_be_read(repositories, file_indices):
    files, spans = [b"a", b"bb", b"ccc", b"dddd"], [(0, 1), (1, 3), (3, 6), (6, 10)]
    repositories.store.put_object(object_keys.get_upload_key("job", 0), b"".join(files))

    found = repositories.input_files.prefetch_files(
        "job", 0, {n: ManifestEntry(source="", span=spans[n]) for n in file_indices}
    )

    assert found == {n: files[n] for n in file_indices}


def test_content_encoding_is_decoded_and_an_invalid_one_affects_only_its_object(stack, repositories):
    s3, store = create_s3_client(stack.settings), repositories.store
    for key, body in (("packed", gzip.compress(b"photo")), ("mislabeled", b"photo")):
        s3.put_object(Bucket=store.bucket, Key=store.prefix + key, Body=body, ContentEncoding="gzip")

    assert list(store.get_objects(["mislabeled", "packed"], ignore_forbidden=True)) == [None, b"photo"]
    with pytest.raises(UnreadableObjectError, match="Content-Encoding"):
        list(store.get_objects(["mislabeled"]))


def test_concurrent_document_updates_are_all_applied(repositories):
    barrier = threading.Barrier(8, timeout=TIMEOUT_SECONDS)

    def register_person(index):
        attempt_counter = itertools.count()

        def mutate(registry):
            if next(attempt_counter) == 0:
                barrier.wait()  # All eight threads have read the document before any writes it.
            return registry.register_people([(str(index), None)])[0]

        return repositories.people.update_registry(mutate)

    with ThreadPoolExecutor(8) as pool:
        ids = pool.map(register_person, range(24))

    assert sorted(ids) == list(range(1, 25))


def test_update_from_a_stale_cached_result_keeps_a_concurrent_write(repositories):
    def create_appender(file_index):
        def append_page(result):
            result = result or BatchResult(pages=[], model="v1", feature_space_digest="", crop_format="")
            result.pages.append(PageResult(file_index=file_index))
            return result

        return append_page

    repositories.results.write_result("job", 0, create_appender(0))
    cached_result = repositories.store.get_with_etag(object_keys.get_result_key("job", 0))
    repositories.results.write_result("job", 0, create_appender(1))
    repositories.results.write_result("job", 0, create_appender(2), cached_result)

    stored = repositories.results.read_result("job", 0)
    assert ([page.file_index for page in stored.pages], stored.revision) == ([0, 1, 2], 2)


def create_cache(repositories, directory=None):
    return ModelCache(
        repositories.versions, lambda: 0, RuntimeOptions(), LoadedModels(1 << 20), "default", directory
    )


def test_artifact_digest_is_verified_in_the_store_and_the_cache(repositories, tmp_path):
    digest = repositories.gallery.models.put_arrays({"a": np.arange(3)})
    tampered = serialize_arrays({"a": np.arange(3) + 1})
    create_cache(repositories, tmp_path).get_arrays(digest)
    next(tmp_path.rglob(digest)).write_bytes(tampered)

    assert create_cache(repositories, tmp_path).get_arrays(digest)["a"].tolist() == [0, 1, 2]
    repositories.store.put_object(object_keys.ARTIFACTS_PREFIX + digest, tampered)
    with pytest.raises(FacelineError, match="does not match its hash"):
        create_cache(repositories).get_arrays(digest)


def test_local_servers_reject_anonymous_clients(stack):
    settings = stack.settings

    assert httpx.get(f"{settings.s3_endpoint}/{settings.s3_bucket}", trust_env=False).status_code == 403
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=urlsplit(settings.redis_url.get_secret_value()).port).ping()
