"""Timing, drift between backends, and average precision."""
