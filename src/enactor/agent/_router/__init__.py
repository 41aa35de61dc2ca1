"""Mode `auto`: choosing between typed calls and code, step by step. Start at `routing`."""
