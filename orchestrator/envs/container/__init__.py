"""Run probes in containers, made from a base image with a lock's packages layered on it."""
