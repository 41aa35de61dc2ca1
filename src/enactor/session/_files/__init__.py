"""What a conversation does to its workspace, and undoing it. Start at `tracking`."""
