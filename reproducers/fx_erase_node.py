# /// script
# dependencies = ["torch==1.12.1", "transformers==4.15.0", "setuptools<70"]
#
# [tool.firstbad]
# summary = "Tracing a small BERT with transformers.utils.fx, as Merak does, fails with the reported message."
# source = "https://github.com/HPDL-Group/Merak/issues/1"
# expect = "Tried to erase Node"
# python = "3.9"
# timeout = 180
# gpus = 0
# bisect = { package = "torch", good = "1.10.2", bad = "1.13.1" }
# ///
"""transformers 4.15 refuses to trace on any torch but 1.9. Merak lifts that gate, so this does too."""

import importlib

for module in ("transformers.file_utils", "transformers.utils.fx"):
    importlib.import_module(module).is_torch_fx_available = lambda: True

from transformers import BertConfig, BertForMaskedLM  # noqa: E402
from transformers.utils.fx import symbolic_trace  # noqa: E402

config = BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
symbolic_trace(BertForMaskedLM(config), input_names=["input_ids"])
print("ok")
