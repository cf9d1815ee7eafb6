"""Other projects' models in, ours out, and INT8 calibration."""
