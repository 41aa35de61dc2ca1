"""The native backend: CPython, forked from a warm server and confined by the Linux kernel."""
