"""Enactor's own tools, which pass the gate like any other. `Toolbox` adds them."""
