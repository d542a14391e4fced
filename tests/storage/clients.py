"""Store clients and faults for the storage tests."""

import subprocess

from faceline.storage.object_store import ObjectStore
from tests.stacks import require_programs


def create_store(settings, endpoint=None, prefix=""):
    return ObjectStore(
        endpoint or settings.s3_endpoint,
        settings.s3_region,
        settings.s3_access_key,
        settings.s3_secret_key,
        settings.s3_bucket,
        prefix,
    )


def inject_once(proxy, fault, predicate=lambda request: True):
    faults = [fault]
    proxy.intercept = lambda request: faults.pop() if faults and predicate(request) else None


def create_certificate(directory):
    """Return the paths of a private CA's certificate, and of a certificate for 127.0.0.1 and its key."""
    require_programs("openssl")
    create = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{create} {arguments}".split(), cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem", directory / "server.pem", directory / "server.key"
