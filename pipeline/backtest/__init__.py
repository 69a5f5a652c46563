"""Recipes and baselines side by side on a log, and the verdict."""
