"""The container backend: the native supervisor and worker, inside Podman or Docker."""
