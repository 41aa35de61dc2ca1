"""The flags of each command. It imports its work when it runs, so that `--help` is quick."""
