"""Finding the packages to blame between two environments."""
