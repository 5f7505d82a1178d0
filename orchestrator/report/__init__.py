"""This package turns stored results into pages, tables and badges."""
