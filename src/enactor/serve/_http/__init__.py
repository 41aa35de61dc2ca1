"""What the servers share: errors, keys, the guard, limits, capacity and listening."""
