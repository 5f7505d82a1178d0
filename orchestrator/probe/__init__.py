"""One probe from start to end: launch, watch, judge."""
