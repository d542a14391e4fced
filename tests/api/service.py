"""A real `faceline up`, accessed over HTTP."""

from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from faceline import Client
from faceline.settings import Settings
from tests.stacks import TIMEOUT_SECONDS, start_faceline_up, wait_until

UPLOAD_LIMIT = 8 * 2**20


@dataclass
class Service:
    url: str
    settings: Settings
    output: str
    http: httpx.Client

    @property
    def key(self):
        return self.settings.api_key.get_secret_value()

    @property
    def link(self):
        return next(word for word in self.output.split() if "#pass=" in word)

    def create_remote_client(self, key=None, collection=None):
        """A `Client` that knows only the URL and a key."""
        return Client(Settings(url=self.url, api_key=key or self.key), collection)

    def create_anonymous_client(self, **options):
        """A client without the key."""
        return httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False, **options)

    def send_request(self, method, path, expected_status=200, **options):
        response = self.http.request(method, path, **options)
        assert response.status_code == expected_status, response.text
        return response.json() if response.content else None

    def wait_for_job(self, job):
        return wait_until(
            lambda: (status := self.send_request("GET", f"/v1/jobs/{job['id']}?wait=5"))["ended"] and status
        )

    def run_job(self, files, **options):
        return self.wait_for_job(self.send_request("POST", "/v1/jobs", 202, files=files, **options))

    def get_records(self, job, **filters):
        return self.send_request("GET", f"/v1/jobs/{job['id']}/results", params=filters)["records"]


@contextmanager
def start_service(home, **variables):
    with start_faceline_up(home, "--workers", 1, **variables) as (url, settings, output):
        headers = {"Authorization": f"Bearer {settings.api_key.get_secret_value()}"}
        with httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False) as http:
            yield Service(url, settings.model_copy(update={"home": home}), output, http)


def read_uploads(directory):
    """Every file under `directory`, named relative to it."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return [("file", (path.relative_to(directory).as_posix(), path.read_bytes())) for path in paths]
