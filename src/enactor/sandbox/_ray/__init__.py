"""The Ray backend: native sandboxes on a cluster's nodes. Only `cluster` and `link` import Ray."""
