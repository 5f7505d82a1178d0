"""Reading what users write: cases, matrices, hosts, freezes and pasted reports."""
