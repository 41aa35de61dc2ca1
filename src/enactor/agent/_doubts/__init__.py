"""Warnings that an answer may be wrong although its run ended well. Start at `signs`."""
