"""The static site: its pages, templates and assets."""
