"""Finding the first bad value of one axis, and explaining it."""
