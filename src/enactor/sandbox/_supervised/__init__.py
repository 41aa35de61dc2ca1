"""The host's side of a worker under a supervisor, for the native and container backends."""
