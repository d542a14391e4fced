"""Roles, collections, expiry and revocation. The route tests are generated from the route table."""

import inspect
import json
import pkgutil
import re
from datetime import UTC, datetime, timedelta
from importlib import import_module

import anyio
import httpx
import pytest
from fastapi.routing import iter_route_contexts
from pydantic import SecretStr

import faceline.services
from faceline import Client, JobOptions
from faceline.access import KeyInfo
from faceline.container import PUBLISHED_SERVICES
from faceline.endpoints import list_endpoints
from faceline.errors import AuthenticationError, InvalidInputError, NotFoundError, PermissionDeniedError
from faceline.storage.api_keys import StoredKey
from faceline_workers.api import keys as key_cache
from faceline_workers.api.app import list_api_routes
from faceline_workers.api.routing import create_router
from tests.public_interface import create_offline_app
from tests.stacks import create_s3_client, get_repositories, run_cli, wait_for_job, wait_until

ROLES = ["read", "submit", "curate", "admin"]
EXPECTED_ROLES = {
    "any": ROLES,
    "read_job": ROLES,
    "read": ["read", "curate", "admin"],
    "submit": ["submit", "curate", "admin"],
    "curate": ["curate", "admin"],
    "admin": ["admin"],
    "system": ["admin"],
}
ROUTES = [(method, route) for route in list_api_routes() for method in route.methods]


@pytest.fixture(scope="module")
def admin(service):
    client = service.create_remote_client()
    for name in ("inside", "outside"):
        client.collections.create(name)
    return client


def submit_photo(client, portraits, **options):
    return wait_for_job(client, client.submit(portraits / "photos/01-1.jpg", JobOptions(**options)))


def send_as(service, key, method, path, **options):
    return service.http.request(method, path, headers={"Authorization": f"Bearer {key}"}, **options)


@pytest.mark.unit
def test_every_route_declares_a_permission():
    routes = iter_route_contexts(create_offline_app().routes)
    undeclared = {route.path for route in routes if not hasattr(route.original_route, "permission")}
    assert {path for path in undeclared if not path.startswith("/static/")} == {
        "/",
        "/session",
        "/healthz",
        "/openapi.json",
    }
    with pytest.raises(TypeError, match="declares no permission"):
        create_router("new").get("/new", name="new")(lambda: None)


@pytest.mark.unit
def test_permissions_fit_what_routes_do():
    """Independent of the declarations: what a role may change, and what `submit` may see."""
    for method, route in ROUTES:
        if re.match(r"/v1/(keys(?!/current)|models|collections)", route.path) and method != "GET":
            assert route.permission in ("admin", "system"), route.name
        if re.search("erase|delete", route.name):
            assert route.permission in ("admin", "system"), route.name
        if method not in ("GET", "POST"):
            assert "read" not in EXPECTED_ROLES[route.permission], route.name
        if route.permission == "read_job":
            assert re.search(r"{job}|{face}|^/v1/jobs$", route.path), f"{route.name} has no owner to check"


@pytest.mark.unit
def test_every_service_with_endpoints_is_published():
    names = (module.name for module in pkgutil.iter_modules(faceline.services.__path__))
    classes = {
        member
        for name in names
        for _, member in inspect.getmembers(import_module(f"faceline.services.{name}"), inspect.isclass)
    }
    declared = {
        endpoint.operation_id: endpoint.permission
        for member in classes
        for endpoint in list_endpoints(member)
    }
    assert declared.items() <= {route.name: route.permission for _, route in ROUTES}.items()
    assert len({route.name for _, route in ROUTES}) == len(ROUTES) >= len(PUBLISHED_SERVICES)


@pytest.mark.parametrize("scope", [None, "inside"])
@pytest.mark.parametrize("role", ROLES)
def test_every_route_with_role_inside_and_outside_its_collection(service, admin, role, scope):
    """An unknown query parameter is rejected after authorization, so 422 shows access and changes nothing."""
    key = admin.keys.create(role, collection=scope).key
    mismatches = []
    for collection in (None, "inside", "outside"):
        is_in_scope = scope is None or collection != "outside"
        job = (
            service.create_remote_client(key, collection).submit().id
            if role == "submit" and is_in_scope
            else "inbox"
        )
        for method, route in ROUTES:
            if collection and (route.is_global or route.path == "/metrics"):
                continue
            path = re.sub(r"{\w+}", "x", route.path.replace("{job}", job).replace("{face}", f"{job}.0.0.0"))
            path = path.replace("/v1", f"/v1/collections/{collection}", 1) if collection else path
            is_allowed = (
                role in EXPECTED_ROLES[route.permission]
                and is_in_scope
                and not (scope and route.permission == "system")
            )
            response = send_as(service, key, method, path, params={"no_such_parameter": 1})
            actual = response.status_code, response.json()["code"]
            if actual != ((422, "validation_failed") if is_allowed else (403, "permission_denied")):
                mismatches.append((method, path, actual))
    assert mismatches == []


def assert_ids_look_absent(service, key, ids):
    """Every route that takes an id answers for `ids` exactly as for ids that do not exist."""
    absent_job = "0123456789abcdef"
    absent = {"job": absent_job, "face": f"{absent_job}.0.0.0", "photo": "0" * 64, "person": "id:987654"}
    checked_count = 0
    for method, route in ROUTES:
        placeholders = re.findall(r"{(\w+)}", route.path)
        if not placeholders or placeholders[0] not in ids:
            continue
        bodies, template = [], route.path.replace("{job}/photos/{photo}", "{job}/photos/0.0")
        for values in (absent | ids, absent):
            path = re.sub(r"{(\w+)}", lambda match, values=values: values.get(match[1], "0"), template)
            response = send_as(service, key, method, path)
            assert response.is_client_error, (method, path)
            text = response.text.replace(values["job"], "JOB").replace(values["person"], "PERSON")
            text = text.replace(values["photo"], "PHOTO")
            bodies.append((response.status_code, text))
        assert bodies[0] == bodies[1], route.name
        checked_count += 1
    assert checked_count > 15


def test_ids_from_another_collection_look_absent(service, admin, portraits):
    outside = service.create_remote_client(collection="outside")
    outside.enroll(portraits / "gallery/Synthetic 01", person="Ada")
    job = submit_photo(outside, portraits)
    (face,) = outside.results.record(job.id, "0.0").faces
    assert face.person == "Ada" and outside.results.crop(face.id)
    outside.catalog.wait()
    (photo,) = outside.photos.list()
    assert outside.photos.preview(photo.photo_id)
    key = admin.keys.create("admin", collection="inside").key
    assert_ids_look_absent(
        service, key, {"job": job.id, "face": face.id, "person": face.person_id, "photo": photo.photo_id}
    )
    assert job.id not in [listed.id for listed in service.create_remote_client(key).jobs.list()]


def test_submit_key_sees_only_its_own_jobs(service, admin, portraits):
    first_key, second_key = (admin.keys.create("submit") for _ in range(2))
    first, second = (service.create_remote_client(key.key) for key in (first_key, second_key))
    job = submit_photo(first, portraits, idempotency_key="same")
    assert job.owner == first_key.id and first.results.crop(f"{job.id}.0.0.0")
    assert_ids_look_absent(service, second_key.key, {"job": job.id, "face": f"{job.id}.0.0.0"})
    own_job = submit_photo(second, portraits, idempotency_key="same")
    assert [listed.id for listed in second.jobs.list()] == [own_job.id] != [job.id]
    with pytest.raises(NotFoundError):
        second.jobs.status("inbox")


def test_collection_admin_manages_only_its_own_keys(service, admin):
    expires = datetime.now(UTC) + timedelta(hours=1)
    client = service.create_remote_client(
        admin.keys.create("admin", collection="inside", expires=expires).key
    )
    created, other = client.keys.create("admin"), admin.keys.create("read")
    assert (created.collection, created.expires) == ("inside", expires)
    assert {key.collection for key in client.keys.list()} == {"inside"}
    assert [collection.name for collection in client.collections.list()] == ["inside"]
    with pytest.raises(PermissionDeniedError):
        client.keys.create("read", collection="outside")
    with pytest.raises(NotFoundError):
        client.keys.revoke(other.id)
    assert service.create_remote_client(other.key).keys.current().id == other.id


def test_key_needs_an_existing_collection_and_ends_with_it(service, admin):
    with pytest.raises(NotFoundError):
        admin.keys.create("read", collection="temporary")
    admin.collections.create("temporary")
    created = admin.keys.create("read", collection="temporary")
    assert service.create_remote_client(created.key).people.list() == []
    admin.collections.delete("temporary")
    assert created.id not in [key.id for key in admin.keys.list()]
    wait_until(lambda: service.http.get("/v1/collections/temporary/people").status_code == 404)


def test_key_is_shown_once_and_stored_hashed(service):
    home = service.settings.home
    created = json.loads(
        run_cli(home, "keys", "create", "--role", "read", "--expires", "1h", "--json").stdout
    )
    assert (created["role"], created["collection"]) == ("read", None)
    secret = created["key"].rpartition("_")[2]
    stored = get_repositories(Client(service.settings)).store.get_object("keys.json").decode()
    listed = service.http.get("/v1/keys").text
    assert created["id"] in stored and created["id"] in listed and secret not in stored + listed
    assert send_as(service, created["key"], "GET", "/v1/people").status_code == 200
    assert send_as(service, created["key"][:-1] + "x", "GET", "/v1/people").status_code == 401


def test_revocation_ends_requests_sessions_and_open_streams(service, admin):
    created = admin.keys.create("read")
    headers = {"Authorization": f"Bearer {created.key}"}
    with service.create_anonymous_client() as browser:
        browser.headers["X-Faceline-Proof"] = browser.post("/session", headers=headers).json()["proof"]
        assert browser.get("/v1/keys/current").json()["role"] == "read"
        assert browser.post("/v1/models/prune").status_code == 403
        with service.http.stream(
            "GET", "/v1/jobs/inbox/results?format=jsonl&follow=true", headers=headers
        ) as stream:
            assert stream.status_code == 200
            Client(service.settings).keys.revoke(created.id)  # Not through this API host.
            with pytest.raises(httpx.RemoteProtocolError):
                stream.read()
        assert browser.get("/v1/keys/current").status_code == 401
    with pytest.raises(AuthenticationError):
        service.create_remote_client(created.key).people.list()


def test_expiry_in_the_past_is_rejected(admin):
    with pytest.raises(InvalidInputError, match="in the past"):
        admin.keys.create("read", expires=datetime(2020, 1, 1))


@pytest.mark.unit
def test_cache_drops_revoked_key_within_five_seconds_and_expired_key_at_once(monkeypatch):
    def create_stored_key(key_id, hours):
        return StoredKey(
            digest="",
            info=KeyInfo(id=key_id, role="read", expires=datetime.now(UTC) + timedelta(hours=hours)),
        )

    table, reads, now = (
        {"valid": create_stored_key("valid", 1), "expired": create_stored_key("expired", -1)},
        [],
        [100],
    )
    monkeypatch.setattr(key_cache, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    authenticator = key_cache.KeyAuthenticator(SecretStr("root"), lambda: reads.append(1) or dict(table))

    async def check_keys():
        assert await authenticator.get_key("valid") and not await authenticator.get_key("expired")
        assert len(reads) == 1
        del table["valid"]
        now[0] += 4
        assert not await authenticator.get_key("valid")

    anyio.run(check_keys)


def test_collection_commands_and_option(service, admin, tmp_path):
    variables = {"FACELINE_URL": service.url, "FACELINE_API_KEY": service.key}
    run_cli(tmp_path, "collections", "create", "press", "--source-bucket", "archive", **variables)
    key = run_cli(
        tmp_path, "keys", "create", "--role", "read", "--collection", "press", "--json", **variables
    )
    assert json.loads(key.stdout)["collection"] == "press"
    s3 = create_s3_client(service.settings)
    s3.put_object(Bucket="faceline", Key="inboxes/press/a.txt", Body=b"text")
    asked = run_cli(tmp_path, "collections", "delete", "press", "--keep-inbox", check=False, **variables)
    assert asked.returncode and re.search("Kept: .*inboxes/press/", asked.stderr)
    assert admin.collections.show("press").source_buckets == ["archive"]
    run_cli(tmp_path, "collections", "delete", "press", "--yes", "--delete-inbox", **variables)
    assert not s3.list_objects_v2(Bucket="faceline", Prefix="inboxes/press/")["KeyCount"]
    assert (
        "no collection 'press'"
        in run_cli(service.settings.home, "--collection", "press", "jobs", "list", check=False).stderr
    )


def test_events_name_the_acting_key_and_store_no_names(service, admin, portraits):
    admin.collections.create("audited")
    created = admin.keys.create("admin", collection="audited")
    client = service.create_remote_client(created.key)
    client.enroll(portraits / "gallery/Synthetic 01", person="Ada Lovelace")
    job = submit_photo(client, portraits)
    client.catalog.wait()
    (hit,) = client.search(portraits / "photos/01-2.jpg")
    assert send_as(service, created.key, "GET", f"/v1/jobs/{job.id}/results?format=csv").is_success
    client.jobs.delete(job.id)
    client.people.erase("Ada Lovelace")

    events = list(client.events.list())[::-1]
    assert [(event.action, event.key) for event in events] == [
        ("create_key", "root"),
        *((action, created.id) for action in ("enroll", "search", "export_job", "delete_job", "erase")),
    ]
    assert (events[0].subject, events[2].photos, events[3].subject) == (created.id, [hit.photo_id], job.id)
    store = get_repositories(Client(service.settings)).for_collection("audited").store
    stored = b"".join(store.read_prefix("events/"))
    assert created.id.encode() in stored and b"Ada" not in stored
