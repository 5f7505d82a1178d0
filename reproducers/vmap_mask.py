# /// script
# requires-python = ">=3.10"
# dependencies = ["torch==2.9.0", "transformers==4.57.1"]
#
# [tool.firstbad]
# summary = "The attention mask that transformers builds with vmap breaks torch.func.functionalize."
# source = "https://github.com/pytorch/pytorch/issues/166032"
# expect = "Functionalize rule for custom_function_call"
# timeout = 180
# gpus = 0
# bisect = [
#   { package = "transformers", good = "4.50.0", bad = "4.57.1" },
#   { package = "torch", good = "2.4.1", bad = "2.9.0" },
# ]
# ///
"""A sibling of the public report: the same mask code, over the same transformers versions.

The report's exact message, "Batching rule not implemented for aten::to.dtype_layout", needs a torch build
whose static initialisers run in an unlucky order, and PyPI ships none. On PyPI's wheels the same mask
breaks this call instead.
"""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=50, n_positions=16)).eval()
ids = torch.randint(0, 50, (2, 8))
mask = torch.ones_like(ids)
mask[0, -2:] = 0  # with no padding, no mask is built


def logits(ids, mask):
    return model(input_ids=ids, attention_mask=mask, use_cache=False).logits


torch.func.functionalize(logits)(ids, mask)
print("ok")
