"""This package runs a matrix, night after night."""
