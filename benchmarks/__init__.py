"""This project's speed beside other ways of running PointPillars: `python -m benchmarks --help`."""
