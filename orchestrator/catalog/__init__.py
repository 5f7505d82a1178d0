"""What exists: releases, interpreters, CUDA builds, image tags, commits."""
