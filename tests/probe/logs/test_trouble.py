import pytest

from orchestrator.probe.logs.root import root_failure
from orchestrator.probe.logs.trouble import trouble

POOL = "requests.exceptions.ConnectionError: HTTPConnectionPool(host='{}', port=80): Max retries exceeded"
NCCL = "torch.distributed.DistBackendError: NCCL error\nncclInvalidUsage: invalid usage\nLast error:\n"


def raised(error):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    go()\n{error}\n'


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("OSError: [Errno 28] No space left on device", "disk is full"),
        ("RuntimeError: Error building 'op':\nld: No space left on device", "disk is full"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "GPU ran out"),
        ("RuntimeError: CUDA error: out of memory", "GPU ran out"),
        ("MemoryError", "host ran out of memory"),
        ("OSError: [Errno 24] Too many open files", "open files"),
        ("torch.distributed.DistNetworkError: name: EADDRINUSE", "port was taken"),
        ("RuntimeError: CUDA driver initialization failed", "driver"),
        ("RuntimeError: Error 804: forward compatibility was attempted on non supported HW", "driver"),
        ("OSError: libcuda.so.1: cannot open shared object file: No such file or directory", "driver"),
        ("RuntimeError: No CUDA GPUs are available", "saw no GPU"),
        ("RuntimeError: No HIP GPUs are available", "saw no GPU"),
        ("torch.AcceleratorError: CUDA error: no kernel image is available for execution", "no code for"),
        (NCCL + "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000", "one GPU"),
        (NCCL + "Multiple Ranks are using the same GPU/Partition.", "one GPU"),
        ("deepspeed.ops.op_builder.builder.MissingCUDAException: CUDA_HOME does not exist", "toolkit"),
        ("OSError: CUDA_HOME environment variable is not set. Please set it", "toolkit"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'", "toolkit"),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", "network"),
        (POOL.format("hub.example"), "network"),
        ("urllib.error.HTTPError: HTTP Error 429: Too Many Requests", "429"),
        ("hub.HfHubHTTPError: 429 Client Error: Too Many Requests for url: http://127.0.0.1:9/m", "429"),
        ("httpx.HTTPStatusError: Server error '500 Oops' for url 'https://hub.example/m'", "500"),
    ],
)
def test_the_host_and_the_network_are_not_regressions_unless_expected(error, words):
    signature = root_failure(raised(error))
    assert words in trouble(signature, None)
    assert words in trouble(signature, "something else")
    assert trouble(signature, error[-8:]) is None


@pytest.mark.parametrize(
    "error",
    [
        "AttributeError: module 'torch' has no attribute 'OutOfMemoryError'",
        "AssertionError: expected 'CUDA out of memory' in the message",
        "RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "ValueError: expected 429 rows, got 503",
        "requests.HTTPError: 404 Client Error: Not Found for url: https://hub.example/m",
        "requests.HTTPError: 500 Server Error: Oops for url: http://localhost:8000/ping",
        POOL.format("127.0.0.1"),
        "ValueError: no rows\nsync: No space left on device",
    ],
)
def test_an_ordinary_regression_is_not_trouble(error):
    assert trouble(root_failure(raised(error)), None) is None


@pytest.mark.parametrize(
    "error",
    [
        "http.client.IncompleteRead: IncompleteRead(5 bytes read, 5 more expected)",
        "urllib.error.URLError: <urlopen error [Errno 110] Connection timed out>",
        "requests.exceptions.ConnectionError: ('Connection aborted.', ConnectionResetError(104, 'reset'))",
        "httpx.ReadTimeout: timed out",
        "huggingface_hub.errors.GatedRepoError: 401 Client Error.",
    ],
)
def test_a_download_that_broke_off_is_not_a_regression(error):
    assert trouble(root_failure(raised(error)), None)


def test_trouble_anywhere_in_the_chain_counts():
    marker = "\nDuring handling of the above exception, another exception occurred:\n\n"
    log = raised(POOL.format("hub.example")) + marker + raised("OSError: no such model")
    assert "network" in trouble(root_failure(log), None)
