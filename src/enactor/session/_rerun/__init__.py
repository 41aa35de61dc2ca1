"""`enactor replay`: checking a conversation against its record. Start at `conversation`."""
