"""Answers in words: for the terminal, as Markdown, and as bug reports."""
