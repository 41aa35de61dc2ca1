"""`enactor serve`: the keys, limits and REST routes around the gateway."""
