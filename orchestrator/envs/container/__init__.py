"""Containers as environments: a base image, with a lock's packages layered on it."""
