# Older model libraries import this helper at start-up.
# Reported at https://github.com/huggingface/huggingface_hub/issues/2617
from huggingface_hub import cached_download

assert callable(cached_download)
