"""What is written into a user's project, and the checks that come before a write."""
