"""Numba recompiles a kernel only when its own file changes, so shared edits must reach it."""

import hashlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = ("pillars", "boxes", "overlap")


def stamp():
    texts = [(ROOT / f"pointpillars_trt/stages/{name}.py").read_text() for name in SHARED]
    digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:8]
    return f"# Compiled with shared stages {digest}."


def compiling_files():
    for path in [*ROOT.glob("pointpillars_trt/**/*.py"), *ROOT.glob("benchmarks/*.py")]:
        text = path.read_text()
        if re.search(r"cache=True|@kernel", text) and re.search(
            rf"stages\.({'|'.join(SHARED)})", text
        ):
            yield path


def test_every_cached_kernel_carries_the_digest_of_the_shared_functions():
    files = list(compiling_files())
    assert len(files) > 5
    stale = [path.name for path in files if stamp() not in path.read_text()]
    assert not stale, f"put this line in {stale}: {stamp()}"
