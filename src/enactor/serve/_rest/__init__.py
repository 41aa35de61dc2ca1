"""`enactor serve`: the REST routes, and the application that has them and the gateway."""
