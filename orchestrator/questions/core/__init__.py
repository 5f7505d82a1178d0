"""The pipeline that every question shares."""
