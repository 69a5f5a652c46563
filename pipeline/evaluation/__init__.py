"""Metrics, and scoring a version on a window."""
