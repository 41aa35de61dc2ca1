"""The Ray backend: native sandboxes on a cluster. Only `cluster` and `driver` import Ray."""
