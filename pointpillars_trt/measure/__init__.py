"""Timing, drift between backends and average precision; what a model or a machine holds."""
