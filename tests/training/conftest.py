import pytest

from tests.training.street import write_folder


@pytest.fixture
def street(tmp_path):
    return write_folder(tmp_path / "street")
