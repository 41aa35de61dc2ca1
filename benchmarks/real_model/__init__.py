"""Enactor and smolagents on a small local model."""
