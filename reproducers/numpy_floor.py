# /// script
# dependencies = ["numpy"]
#
# [tool.firstbad]
# summary = "np.floor keeps an integer dtype, so a product that used to be a float overflows. Nothing is raised."
# source = "https://github.com/numpy/numpy/issues/27969"
# python = "3.11"
# gpus = 0
# compare = "output"
# baseline = { numpy = "2.0.2" }
# bisect = { package = "numpy", good = "1.26.4", bad = "2.2.6" }
# ///
"""Round uptimes to whole seconds, and give them in milliseconds. Their source delivers them as int32."""

import numpy as np

seconds = np.array([45, 86_400, 1_900_000, 3_000_000], dtype=np.int32)
milliseconds = np.floor(seconds) * 1000

print({"total": milliseconds.sum()})
