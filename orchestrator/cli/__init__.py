"""The command line. It reads arguments, writes to the terminal and chooses exit codes."""
