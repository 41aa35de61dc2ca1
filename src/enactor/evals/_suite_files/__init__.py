"""Suites that are data files: CSV, JSON and YAML. Start at `reading`."""
