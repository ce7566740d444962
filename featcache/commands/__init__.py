"""One module a command: its options, its result, and the call."""
