#!/usr/bin/env bash
# Make .venv with what the tests need, then run them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet torch==2.13.0
.venv/bin/pip install --quiet --editable ".[train,formats,viz,serve,ray,test,dev]"
exec .venv/bin/python -m pytest "$@"
