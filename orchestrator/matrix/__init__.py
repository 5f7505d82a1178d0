"""Running a matrix, night after night."""
