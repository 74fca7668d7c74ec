import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    from tests.trainer.parallel.layouts import Models

    return Models(tmp_path_factory.mktemp("models"))
