"""Shortening a history that outgrows the model's context window. Start at `window`."""
