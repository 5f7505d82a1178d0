"""firstbad: find the first version that breaks your code."""
