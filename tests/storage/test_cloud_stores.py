"""The store client against a real MinIO behind a proxy that fails as cloud stores do."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

from benchmarks.chaos.proxy import TRANSIENT_FAULTS, WRITE_CONFLICT, NetworkFault, create_error_response
from faceline.errors import FacelineError, OutageError
from faceline.storage import object_store, s3_connection
from faceline.storage.s3_errors import CredentialsError, UnreadableObjectError
from tests.storage.clients import create_store, inject_once


def append_byte(data):
    return (data or b"") + b"+"


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS, ids=lambda fault: getattr(fault, "start_line", fault))
def test_every_operation_retries_a_transient_failure(store, proxy, fault):
    def read_stream():
        with store.open_stream("key") as body:
            return body.read()

    operations = [
        (lambda: store.create_object("key", b"0123456789" * 3), True),
        (lambda: store.put_object("other", b"data"), None),
        (lambda: store.get_object("key", (2, 22)), b"23456789012345678901"),
        (lambda: store.stat_object("key").size, 30),
        (lambda: store.update_object("other", append_byte), None),
        (lambda: [info.key for info in store.list_objects("")], ["key", "other"]),
        (lambda: store.delete_objects(["other"]), None),
        (store.create_bucket, None),
        *([] if fault is NetworkFault.TRUNCATED_RESPONSE else [(read_stream, b"0123456789" * 3)]),
    ]
    for operation, expected in operations:
        inject_once(proxy, fault)
        assert operation() == expected
    assert proxy.counts["faults"] == len(operations)


def test_one_failed_request_does_not_fail_its_batch(store, proxy, monkeypatch):
    monkeypatch.setattr(object_store, "MAX_KEYS_PER_REQUEST", 7)
    objects = {f"{index:03}": os.urandom(100) for index in range(100)}
    proxy.failure_rate = 0.15

    store.put_objects(objects.items())

    assert list(store.read_prefix("")) == list(objects.values())
    store.delete_prefix("")
    assert not list(store.list_objects("")) and proxy.counts["faults"] > 10


def test_listing_resumes_after_a_failed_page(store, proxy):
    keys = [f"{index:04}" for index in range(1010)]
    store.put_objects((key, b"") for key in keys)
    inject_once(proxy, NetworkFault.RESET, lambda request: "continuation-token" in request.target)

    assert [info.key for info in store.list_objects("")] == keys
    assert proxy.counts["faults"] == 1


def test_conditional_request_conflict_is_retried(store, proxy):
    inject_once(proxy, WRITE_CONFLICT)

    assert store.put_if_unchanged("key", b"data", None)


@pytest.mark.parametrize("key", ["key", "path/with\ttab"], ids=["obstore", "minio"])
@pytest.mark.parametrize("initial_data", [None, b"initial"])
def test_write_with_a_lost_response_is_applied_once_even_if_others_wrote_since(
    store, direct_store, proxy, key, initial_data
):
    if initial_data:
        store.put_object(key, initial_data)
    attempts = []

    def lose_first_response(request):
        if request.is_conditional_write:
            attempts.append(request)
            if len(attempts) == 1:
                return NetworkFault.LOST_RESPONSE
            for _ in range(3 * (len(attempts) == 2)):
                direct_store.update_object(key, lambda data: data + b"x")
        return None

    proxy.intercept = lose_first_response
    store.update_object(key, append_byte)

    assert store.get_object(key) == (initial_data or b"") + b"+xxx"


def test_identical_content_from_another_writer_is_a_conflict(store, direct_store):
    store.put_object("counter", b"")
    stale = store.get_with_etag("counter")
    direct_store.update_object("counter", append_byte)

    store.update_object("counter", append_byte, stale)

    assert store.get_object("counter") == b"++"


def test_concurrent_updates_under_failures_are_each_applied_once(store, proxy):
    store.put_object("counter", b"")
    proxy.failure_rate = 0.2

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: store.update_object("counter", append_byte), range(24)))

    assert store.get_object("counter") == b"+" * 24


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_store_that_ignores_a_condition_is_refused(store, proxy, header):
    def accept_violation(request):
        if request.method == "PUT" and header.lower() in request.headers:
            return create_error_response(200, "", {"etag": '"0"'}) if b"twice" in request.body else None
        return None

    proxy.intercept = accept_violation

    with pytest.raises(FacelineError, match=f"ignores {header} on writes"):
        store.create_bucket()
    assert not list(store.list_objects(""))


def test_store_that_refuses_quoted_etags_is_given_unquoted_ones(store, proxy):
    refusal = create_error_response(412, "PreconditionFailed")
    proxy.intercept = lambda request: refusal if '"' in request.headers.get("if-match", "") else None

    store.create_bucket()
    for _ in range(3):
        store.update_object("key", append_byte)

    assert (store.get_object("key"), proxy.counts["faults"]) == (b"+++", 1)


def test_store_that_refuses_every_etag_raises_instead_of_looping(store, proxy):
    store.put_object("key", b"")
    refusal = create_error_response(412, "PreconditionFailed")
    proxy.intercept = lambda request: refusal if "if-match" in request.headers else None

    with pytest.raises(FacelineError, match="refuses conditional writes"):
        store.update_object("key", append_byte)


@pytest.mark.parametrize(
    ("status", "code", "error_type", "message"),
    [
        (403, "RequestTimeTooSkewed", FacelineError, "clock skew"),
        (400, "ExpiredToken", CredentialsError, "session token has expired"),
        (301, "PermanentRedirect", FacelineError, "not in region us-east-1"),
        (400, "AuthorizationHeaderMalformed", FacelineError, "not in region us-east-1"),
        (503, "SlowDown", OutageError, "answers 503"),
        (507, "XMinioStorageFull", OutageError, "is full"),
    ],
)
def test_errors_name_their_cause(store, proxy, monkeypatch, status, code, error_type, message):
    monkeypatch.setattr(s3_connection, "MAX_BACKOFF_SECONDS", 0)
    proxy.intercept = lambda request: create_error_response(status, code)

    for operation in (store.get_object, store.stat_object, store.delete_prefix):
        with pytest.raises(error_type, match=message) as raised:
            operation("key")
        assert type(raised.value) is error_type


def test_wrong_credentials_are_not_blamed_on_an_object(stack):
    for update, message in [
        ({"s3_access_key": "wrong"}, "does not know the access key"),
        ({"s3_secret_key": SecretStr("wrong")}, "secret key is wrong"),
    ]:
        store = create_store(stack.settings.model_copy(update=update))
        with pytest.raises(FacelineError, match=message):
            list(store.get_objects(["key"], ignore_forbidden=True))


@pytest.mark.parametrize(
    ("code", "message"), [("InvalidObjectState", "archived"), ("AccessDenied", "denies access")]
)
def test_unreadable_object_affects_no_other(store, proxy, code, message):
    store.put_objects([("cold", b"1"), ("warm", b"2")])
    proxy.intercept = lambda request: create_error_response(403, code) if "cold" in request.target else None

    assert list(store.get_objects(["cold", "warm"], ignore_forbidden=True)) == [None, b"2"]
    with pytest.raises(UnreadableObjectError, match=message):
        store.get_object("cold")


def test_redirect_to_another_region_is_followed(stack, proxy):
    redirect = create_error_response(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    proxy.intercept = lambda request: (
        None if "/eu-west-1/" in request.headers.get("authorization", "") else redirect
    )

    create_store(stack.settings, proxy.url).put_object("regional", b"data")

    assert [info.key for info in create_store(stack.settings, proxy.url).list_objects("regional")] == [
        "regional"
    ]


def test_keys_that_obstore_cannot_address_are_sent_unchanged(store, proxy):
    targets = []
    proxy.intercept = lambda request: (
        targets.append(request.target) or create_error_response(404, "NoSuchKey")
    )

    assert list(map(store.get_object, ["a//b", "a/", "a\x01b"])) == [None] * 3
    assert [target.partition("?")[0].partition(store.prefix)[2] for target in targets] == [
        "a//b",
        "a/",
        "a%01b",
    ]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_process_can_use_its_parents_store(direct_store):
    direct_store.put_objects([("key", b"")])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (
            list(direct_store.get_objects(["key"])),
            direct_store.update_object("key", append_byte),
        )
    )

    child.start()
    child.join(60)
    child.kill()

    assert direct_store.get_object("key") == b"+"
