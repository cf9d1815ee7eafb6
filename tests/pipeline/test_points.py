import numpy as np

from pointpillars_trt.pipeline.points import host_points
from tests.tiny import random_scan


def test_a_clean_buffer_of_any_library_is_not_copied_so_that_pinned_memory_stays_pinned():
    scan = random_scan()
    for form in (scan, memoryview(scan), scan.view(np.recarray)):
        assert np.shares_memory(host_points(form, 4), scan)
