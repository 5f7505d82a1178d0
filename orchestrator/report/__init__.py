"""From the store to pages, tables and badges."""
