"""Pictures of scans, boxes and measurements."""
