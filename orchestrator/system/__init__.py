"""This machine's processes, folders and programs."""
