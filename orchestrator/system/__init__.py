"""Work with this machine's processes, folders and programs."""
