import pytest


@pytest.fixture(scope="session")
def specimens(tmp_path_factory):
    from tests.trainer.specimens import Specimens

    return Specimens(tmp_path_factory.mktemp("specimens"))
