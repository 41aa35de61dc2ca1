"""Judging an answer by a task's `expect` and `check`. Start at `verdict`."""
