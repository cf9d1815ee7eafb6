"""Beyond one process: the detector over HTTP, and on a Ray cluster."""
