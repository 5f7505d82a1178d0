# /// script
# dependencies = ["torch==2.5.0", "setuptools", "numpy"]
#
# [tool.firstbad]
# summary = "torch.compile loses a cast after math SDPA under autocast. Reported on XPU; shown on the CPU."
# source = "https://github.com/intel/torch-xpu-ops/issues/699"
# expect = "mat1 and mat2 .*same dtype"
# gpus = 0
# bisect = { package = "torch", good = "2.4.1", bad = "2.5.0" }
# ///
"""BART's attention block without transformers. It needs g++. The CPU and GPUs word the error differently."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


class Attention(torch.nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.out = (torch.nn.Linear(width, width) for _ in range(4))

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            layer(x).view(batch, length, self.heads, -1).transpose(1, 2).contiguous()
            for layer in (self.q, self.k, self.v)
        )
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out(y.transpose(1, 2).reshape(batch, length, width))


with sdpa_kernel(SDPBackend.MATH), torch.autocast("cpu", dtype=torch.bfloat16):
    print("ok", torch.compile(Attention())(torch.randn(1, 16, 64)).dtype)
