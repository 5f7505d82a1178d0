# /// script
# requires-python = ">=3.10"
# dependencies = ["torch==2.9.0", "transformers==4.57.1", "setuptools"]
#
# [tool.firstbad]
# summary = "The reported call itself: GPT-2 training under torchrun, through deepspeed if it is installed."
# source = "https://github.com/pytorch/pytorch/issues/166032"
# launcher = "torchrun"
# ///
"""Two training steps with gradient checkpointing and a padded batch, on a GPU where there is one.

It passes on PyPI's torch wheels, which lack the fault that the report met (see vmap_mask). What it does
show is which deepspeed works with which torch. deepspeed needs g++, and setuptools though it does not
declare it. It has only been run on the CPU.
"""

from importlib.util import find_spec

import torch
from transformers import GPT2Config, GPT2LMHeadModel

device, backend = ("cuda", "nccl") if torch.cuda.is_available() else ("cpu", "gloo")
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=50, n_positions=16))
model.to(device).train()
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters())
ids = torch.randint(0, 50, (2, 8), device=device)
mask = torch.ones_like(ids)
mask[0, -2:] = 0  # with no padding, no mask is built
batch = {"input_ids": ids, "attention_mask": mask, "labels": ids}

if find_spec("deepspeed"):
    import deepspeed

    deepspeed.init_distributed(dist_backend=backend)
    config = {"train_micro_batch_size_per_gpu": 2, "flops_profiler": {"enabled": True, "profile_step": 1}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for _ in range(2):
        engine.backward(engine(**batch).loss)
        engine.step()
else:
    for _ in range(2):
        model(**batch).loss.backward()
        optimizer.step()
print("ok")
