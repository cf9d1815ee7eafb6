import pytest

from pointpillars_trt import Detector
from tests.serving import serving


@pytest.fixture
def url(tiny_folder):
    with serving(tiny_folder, max_points=20_000) as server:
        yield server.url


@pytest.fixture(scope="session")
def local(tiny_folder):
    return Detector(tiny_folder, "onnxruntime", threads=1)
