"""`enactor eval`."""
