"""Find out what exists: releases, interpreters, CUDA builds, image tags and commits."""
