"""Reading a reproducer's output: from raw text to the one failure that it is about."""
