"""The agent runs inside a probe, and records what its test runners and its uncaught exceptions say.

It is copied into each probe under the name `_firstbad_agent`, so its imports are relative. It uses only the
standard library of Python 3.7, and each module is imported only once it is needed.
"""
