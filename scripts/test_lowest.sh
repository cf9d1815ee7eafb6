#!/usr/bin/env bash
# Run the tests that lean most on libraries, with the lowest versions that setup.cfg allows for
# inference on a CPU, its formats and its plots.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/test_install.sh
.venv/bin/python -m venv --without-pip .venv-lowest
python3 - >.venv-lowest/requirements.txt <<'END'
from configparser import ConfigParser

setup = ConfigParser()
setup.read("setup.cfg")
extras = setup["options.extras_require"]
needed = setup["options"]["install_requires"] + extras["formats"] + extras["viz"]
print(needed.replace(">=", "==").replace("rerun-sdk", ""))  # Rerun's default needs NumPy 2
END
install_in .venv-lowest -r .venv-lowest/requirements.txt pytest pypcd4
exec .venv-lowest/bin/python -m pytest --quiet -p no:cacheprovider \
  tests/cli/test_{calibrate,eval,infer,mistakes}.py tests/graphs tests/io \
  tests/release/test_{interface,sample_boxes}.py tests/test_yaml_reading.py tests/viz "$@"
