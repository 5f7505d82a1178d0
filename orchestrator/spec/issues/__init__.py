"""Read the text of an issue: its code, its logs and the versions that it states."""
