"""Enactor inside other frameworks. Each module imports its framework, and no other."""
