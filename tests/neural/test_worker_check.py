import subprocess

from faceline_workers.process import build_command
from tests.stacks import TIMEOUT_SECONDS, build_environment, start_stack


def test_worker_that_cannot_run_the_active_model_exits_before_taking_work(models, tmp_path):
    with start_stack(tmp_path, workers=0, roles=(), models=models) as stack:
        stack.client.models.ensure("neural")
        variables = stack.settings.to_environment() | {"FACELINE_EXECUTION_PROVIDER": "CUDAExecutionProvider"}

        result = subprocess.run(
            build_command("worker", "select", "0/1"),
            env=build_environment(tmp_path, **variables),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    assert result.returncode == 1
    assert "FACELINE_EXECUTION_PROVIDER is CUDAExecutionProvider" in result.stderr
