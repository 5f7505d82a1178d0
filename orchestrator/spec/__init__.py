"""Read what users write: cases, matrices, hosts files, freezes and pasted reports."""
