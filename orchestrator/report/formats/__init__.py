"""Results as CSV, JSON, JUnit, a badge, a feed or Markdown tables."""
