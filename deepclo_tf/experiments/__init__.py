"""Runs and comparisons: what the `deepclo` command does."""
