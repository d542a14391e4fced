import pytest

from tests.api.service import UPLOAD_LIMIT, read_uploads, start_service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    limits = {"FACELINE_MAX_UPLOAD_BYTES": str(UPLOAD_LIMIT), "FACELINE_SOURCE_S3_BUCKETS": "archive"}
    with start_service(tmp_path_factory.mktemp("home"), **limits) as service:
        yield service


@pytest.fixture(scope="module")
def job(service, portraits):
    """All the photos, named against the whole gallery."""
    assert (
        service.send_request("POST", "/v1/people", files=read_uploads(portraits / "gallery"))["enrolled"]
        == 24
    )
    return service.run_job(read_uploads(portraits / "photos"))
