import json
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from faceline_workers.local.binaries import ensure_program
from tests.deploy.services import ROOT, make_secrets, run_compose_config
from tests.deploy.test_kubernetes import KUBERNETES_VERSION

CATALOG_URL = "postgresql://faceline:{}@postgres:5432/faceline"


@pytest.mark.parametrize("url", [None, "", "postgresql://other/catalog"])
def test_compose_uses_its_postgres_unless_the_url_is_set(tmp_path, url):
    password = make_secrets(path := tmp_path / ".env")["FACELINE_POSTGRES_PASSWORD"]
    if url is not None:
        path.write_text(f"{path.read_text()}FACELINE_CATALOG_URL={url}\n")
    services = json.loads(run_compose_config(path).stdout)["services"]
    expected = CATALOG_URL.format(password) if url is None else url
    assert services["api"]["environment"]["FACELINE_CATALOG_URL"] == expected
    assert services["api"]["depends_on"].keys() == {"redis", "store", "postgres"}
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == password


def test_kubernetes_overlay_points_the_api_at_postgres(tmp_path):
    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=lambda *_: [".env"])
    make_secrets(deploy / "kubernetes" / ".env")
    command = [ensure_program("kubectl", "kubernetes-client"), "kustomize", deploy / "kubernetes-postgres"]
    manifests = {
        (m["kind"], m["metadata"]["name"]): m for m in yaml.safe_load_all(subprocess.check_output(command))
    }
    for key in (("StatefulSet", "postgres"), ("Service", "postgres"), ("Deployment", "api")):
        kubernetes_validate.validate(manifests[key], KUBERNETES_VERSION, strict=True)
    (container,) = manifests["Deployment", "api"]["spec"]["template"]["spec"]["containers"]
    values = {entry["name"]: entry.get("value") for entry in container["env"]}
    assert values["FACELINE_CATALOG_URL"] == CATALOG_URL.format("$(FACELINE_POSTGRES_PASSWORD)")
    names = list(values)  # $(NAME) sees only the variables before it.
    assert names.index("FACELINE_POSTGRES_PASSWORD") < names.index("FACELINE_CATALOG_URL")
    assert names.index("FACELINE_REDIS_PASSWORD") < names.index("FACELINE_REDIS_URL")
