"""Run, bisect and blame: these join the searches, the hosts and the store."""
