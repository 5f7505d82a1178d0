# /// script
# dependencies = ["torch==2.2.0", "numpy<2", "setuptools<70"]
#
# [tool.firstbad]
# summary = "The reported call to apex's fused layer norm. It needs a GPU, and nvcc to match torch's CUDA."
# source = "https://github.com/NVIDIA/apex/issues/1776"
# expect = "memory format option is only supported by strided tensors"
# gpus = 1
# bisect = { package = "torch", good = "2.1.2", bad = "2.2.0" }
#
# [tool.firstbad.build.apex]
# source = "git+https://github.com/NVIDIA/apex@25.04"
# options = ["--cpp_ext", "--cuda_ext"]
# ///
"""The report built apex on Ubuntu 18.04, whose compiler is GCC 7: pass such a one with --env CXX=...

This case has not been run on a GPU. apex_layer_norm_cause tries the likely cause without one.
"""

import torch
from apex.normalization import FusedLayerNorm

FusedLayerNorm(64).cuda()(torch.randn(4, 64, device="cuda"))
torch.cuda.synchronize()
print("ok")
