"""`pointpillars infer`, from a clone: python scripts/infer_lidar.py --bin frame.bin"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from pointpillars_trt.cli.app import main

if __name__ == "__main__":
    main(["infer", *sys.argv[1:]])
