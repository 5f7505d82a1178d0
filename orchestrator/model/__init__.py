"""These frozen value types stand for the project's words: case, cell, lock, probe, signature, finding."""
