import kubernetes_validate
import pytest

from faceline.coordination.messages import JOB_TASKS_QUEUE, list_queue_names
from faceline.sources.input_files import InputFile
from faceline_workers.inbox.notifications import EVENTS_KEY
from tests.catalog.archives import add_comment
from tests.deploy.services import build_manifests, get_kubernetes_containers, start_on_loopback
from tests.stacks import get_names_by_file, get_photo_path, get_repositories, wait_for_job, wait_until

KUBERNETES_VERSION = "1.33"
HPA_TOLERANCE = 1.1
"""The autoscaler ignores a metric that is within this factor of its target."""


@pytest.fixture(scope="module")
def kustomization(tmp_path_factory):
    return build_manifests(tmp_path_factory.mktemp("kustomize"), namespace="team/")


@pytest.fixture(scope="module")
def deployment(kustomization, portraits, tmp_path_factory):
    # Pods start in no order, so the workers and the store must wait for their servers by themselves.
    containers = dict(
        sorted(get_kubernetes_containers(*kustomization).items(), key=lambda entry: entry[0] == "redis")
    )
    with start_on_loopback(containers, tmp_path_factory.mktemp("pods"), order=[]) as deployment:
        deployment.client.enroll(portraits / "gallery")
        yield deployment


def get_specs_by_kind(kustomization, *kinds):
    return {
        manifest["metadata"]["name"]: manifest["spec"]
        for manifest in kustomization[0]
        if manifest["kind"] in kinds
    }


def test_manifests_match_the_kubernetes_schemas(kustomization):
    builtin_manifests = [
        manifest for manifest in kustomization[0] if not manifest["apiVersion"].startswith("keda.sh/")
    ]
    assert len(builtin_manifests) > 10
    for manifest in builtin_manifests:
        kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


def test_pods_are_unprivileged_and_services_are_cluster_internal(kustomization):
    workloads = get_specs_by_kind(kustomization, "Deployment", "StatefulSet")
    for workload in workloads.values():
        pod = workload["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    for name, service in get_specs_by_kind(kustomization, "Service").items():
        assert service.get("type", "ClusterIP") == "ClusterIP"
        assert service["selector"] == workloads[name]["template"]["metadata"]["labels"]


def test_every_stage_queue_scales_its_deployment(kustomization, deployment):
    deployments, watched_lists = get_specs_by_kind(kustomization, "Deployment"), set()
    for scaled_object in get_specs_by_kind(kustomization, "ScaledObject").values():
        assert scaled_object["minReplicaCount"] >= 1
        args = deployments[scaled_object["scaleTargetRef"]["name"]]["template"]["spec"]["containers"][0][
            "args"
        ]
        for trigger in scaled_object["triggers"]:
            watched_lists.add(key := trigger["metadata"]["listName"])
            stage, _, group = key.removeprefix("faceline:team/").partition(".")
            assert stage in args[args.index("--stages") + 1].split(",")
            assert not group or group.replace("of", "/") in args
    queues = set(list_queue_names(len(deployment.client.health().groups))) - {JOB_TASKS_QUEUE}
    assert watched_lists == {get_repositories(deployment.client).redis.get_key(queue) for queue in queues}


def test_queue_names_have_no_namespace_by_default(tmp_path):
    triggers = get_specs_by_kind(build_manifests(tmp_path), "ScaledObject")["extract"]["triggers"]

    assert triggers[0]["metadata"]["listName"] == "faceline:segment"


def test_store_notifies_the_list_that_the_intake_reads(kustomization, deployment):
    variables = get_kubernetes_containers(*kustomization)["store"].variables

    assert variables["MINIO_NOTIFY_REDIS_KEY_FACELINE"] == get_repositories(deployment.client).redis.get_key(
        EVENTS_KEY
    )


def test_every_readiness_probe_passes(kustomization, deployment):
    for name in get_specs_by_kind(kustomization, "Deployment", "StatefulSet"):
        wait_until(lambda name=name: deployment.is_healthy(name))


def test_queue_length_rises_with_a_backlog_and_falls_after_it(kustomization, deployment, portraits):
    client, triggers = (
        deployment.client,
        get_specs_by_kind(kustomization, "ScaledObject")["extract"]["triggers"],
    )

    def get_desired_pod_count():
        """Compute what KEDA's Redis scaler does: the largest ratio of list length to target."""
        with get_repositories(client).redis.translate_errors() as redis:
            return max(
                redis.llen(t["metadata"]["listName"]) / int(t["metadata"]["listLength"]) for t in triggers
            )

    photo = get_photo_path(portraits, "Synthetic 01").read_bytes()
    for pod_count in (1, 2):  # The queue length must grow with the pod count.
        if pod_count > 1:
            deployment.start("extract", replica=f"-{pod_count}")
        wait_until(
            lambda n=2 * pod_count: sum(worker.group is None for worker in client.health().workers) == n
        )
        job = client.submit(
            uploads=(InputFile(f"{n}.jpg", add_comment(photo, f"{pod_count} {n}")) for n in range(3000))
        )
        wait_until(lambda job=job: client.jobs.status(job.id).counts.done)  # Steady state.
        wait_until(lambda pod_count=pod_count: get_desired_pod_count() > HPA_TOLERANCE * pod_count)
        client.jobs.delete(job.id)
        wait_until(lambda: get_desired_pod_count() == 0)


def test_job_completes_with_the_expected_names(deployment, portraits):
    enrolled_photo, impostor_photo = (
        get_photo_path(portraits, "Synthetic 04"),
        get_photo_path(portraits, None),
    )
    job = wait_for_job(deployment.client, deployment.client.submit([enrolled_photo, impostor_photo]))
    assert get_names_by_file(deployment.client.results(job.id)) == {
        enrolled_photo.name: ["Synthetic 04"],
        impostor_photo.name: [None],
    }
