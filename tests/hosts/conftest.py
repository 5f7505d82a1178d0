from tests.rigs.sshd import boxes, sshd  # noqa: F401
