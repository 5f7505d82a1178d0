"""The command line: arguments in, terminal output and exit codes out."""
