"""Run containers with Docker, or with Podman through its Docker socket."""
