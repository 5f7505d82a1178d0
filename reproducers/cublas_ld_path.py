# /// script
# requires-python = ">=3.10"
# dependencies = ["torch==2.10.0", "numpy"]
#
# [tool.firstbad]
# summary = "With another cuBLAS on LD_LIBRARY_PATH, torch loads one half of cuBLAS from each place."
# source = "https://github.com/NCAR/miles-credit/issues/288"
# expect = "loaded from different folders|CUBLAS_STATUS_INVALID_VALUE"
# timeout = 180
# bisect = { package = "torch", good = "2.9.1", bad = "2.10.0" }
# ///
"""The reported cuBLAS error needs a GPU, and is tried where there is one. Its cause shows anywhere.

It takes another cuBLAS on the path, such as a cluster's CUDA 12.9 module or the `lib` folder of the
nvidia-cublas-cu12 12.9 wheel. Without one it passes.
"""

from pathlib import Path

import torch

if torch.cuda.is_available():
    torch.mv(torch.randn(64, 32, device="cuda").t(), torch.randn(64, device="cuda"))
    torch.cuda.synchronize()

maps = Path("/proc/self/maps")
lines = maps.read_text().splitlines() if maps.exists() else []
loaded = sorted({Path(line.split(maxsplit=5)[-1]) for line in lines if "/libcublas" in line})
print(*loaded, sep="\n")
if len(loaded) < 2:
    print("This build of torch has no shared cuBLAS.")
    raise SystemExit(125)
if len({path.parent for path in loaded}) > 1:
    raise RuntimeError("libcublas and libcublasLt were loaded from different folders")
print("ok")
