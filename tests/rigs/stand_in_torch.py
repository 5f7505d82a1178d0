"""As much of torch as the GPU tests use. `gpus.torch` puts a line before this that sets BUILD."""

import ctypes
import fcntl
import math
import os
import struct
import uuid
from pathlib import Path
from types import SimpleNamespace

_CUDA, _HIP, _ARCHITECTURES = BUILD  # noqa: F821
version = SimpleNamespace(cuda=_CUDA, hip=_HIP)
float16, float32, uint8 = "e", "f", "B"
_MEMORY = 80 * 2**30


class OutOfMemoryError(RuntimeError):
    pass


def _count():
    """Return the number of GPUs, or raise what torch raises when it needs one."""
    count = ctypes.c_int()
    if _HIP:
        error = ctypes.CDLL(Path(__file__).with_name("lib") / "libamdhip64.so").hipGetDeviceCount(
            ctypes.byref(count)
        )
    elif _CUDA:
        try:
            driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise RuntimeError("Found no NVIDIA driver on your system.") from None
        error = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    else:
        raise AssertionError("Torch not compiled with CUDA enabled")
    if error == 100:
        raise RuntimeError(f"No {'HIP' if _HIP else 'CUDA'} GPUs are available")
    if error:
        raise RuntimeError(f"Unexpected error from cudaGetDeviceCount(). Error {error}")
    return count.value


def _quiet_count():
    try:
        return _count()
    except (RuntimeError, AssertionError):
        return 0


def _properties(position):
    _count()
    found = ctypes.create_string_buffer(16)
    ctypes.CDLL("libcuda.so.1").cuDeviceGetUuid(found, position)
    return SimpleNamespace(uuid=uuid.UUID(bytes=found.raw), total_memory=_MEMORY)


cuda = SimpleNamespace(
    init=_count,
    device_count=_quiet_count,
    is_available=lambda: _quiet_count() > 0,
    get_arch_list=lambda: _ARCHITECTURES,
    get_device_properties=_properties,
)


def _hold(size):
    """Take room on the card until the process ends. Others count only after `gpus.track_memory`."""
    held = Path(os.environ.get("LD_LIBRARY_PATH", "/").split(":")[-1]).parent / "held"
    if size > _MEMORY or not held.is_dir():
        return size <= _MEMORY
    with held.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        taken = {
            file.name: int(file.read_text()) for file in held.iterdir() if Path("/proc", file.name).exists()
        }
        if fits := sum(taken.values()) * 2**20 + size <= _MEMORY:
            (held / str(os.getpid())).write_text(f"{taken.get(str(os.getpid()), 500) + size // 2**20}\n")
        return fits


class Tensor:
    """Every element has the same value."""

    def __init__(self, size, value, dtype, device):
        if device == "cuda":
            _count()
            if not _hold(size * struct.calcsize(dtype)):
                raise OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {math.ceil(size / 2**30)} GiB. GPU 0 has a total "
                    "capacity of 80.00 GiB of which 79.48 GiB is free. Including non-PyTorch memory, this "
                    "process has 520.00 MiB memory in use."
                )
        (self._value,) = struct.unpack(dtype, struct.pack(dtype, value))
        self._size, self._dtype, self._device = size, dtype, device
        self.is_cuda = device == "cuda"

    def to(self, dtype):
        return Tensor(self._size, self._value, dtype, self._device)

    def sum(self):
        return Tensor(1, self._size * self._value, self._dtype, self._device)

    def item(self):
        return self._value


def ones(size, dtype=float32, device="cpu"):
    return Tensor(size, 1, dtype, device)
