import pytest

from faceline.recipes import RuntimeOptions, create_recipe


@pytest.fixture(scope="session")
def runtime(models):
    return RuntimeOptions(models)


@pytest.fixture(scope="session")
def recipe(runtime):
    return create_recipe("neural", runtime=runtime)
