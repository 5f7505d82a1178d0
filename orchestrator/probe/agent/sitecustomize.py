"""Start the agent, then give way to the `sitecustomize` that this one hides.

Any Python in the probe may run this file, so it keeps to syntax that Python 2 has too.
"""

import os
import sys

try:
    if sys.version_info >= (3, 7):
        __import__("_firstbad_agent.start")
except Exception:
    pass

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
# If there is no other, this raises the ImportError that `site` expects.
__import__("sitecustomize")
