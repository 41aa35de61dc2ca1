"""Why a run did not pass. Start at `rule`."""
