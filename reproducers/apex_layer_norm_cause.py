# /// script
# dependencies = ["torch==2.2.0", "numpy<2", "setuptools<70", "ninja"]
#
# [tool.firstbad]
# summary = "The likely cause of the apex report: a C++ extension built by GCC 7 calls at::empty_like."
# source = "https://github.com/NVIDIA/apex/issues/1776"
# expect = "memory format option is only supported by strided tensors"
# gpus = 0
# bisect = { package = "torch", good = "2.1.2", bad = "2.2.0" }
# ///
"""apex's layer norm starts with at::empty_like, whose optional arguments cross from the extension to torch.

With GCC 7.5 this gives the report's exact message on torch 2.2.0; with GCC 12 it passes. Choose the compiler
with --env CXX=PATH. No GPU is needed.
"""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = "at::Tensor blank(at::Tensor input) { return at::empty_like(input); }"

extension = load_inline("blank", SOURCE, functions=["blank"])
assert extension.blank(torch.ones(2, 3)).shape == (2, 3)
print("ok")
