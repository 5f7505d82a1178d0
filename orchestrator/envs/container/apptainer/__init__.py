"""Run containers with Apptainer, which needs no root and no daemon."""
