"""Report which GPUs this process can use, as one line of JSON.

This is a script. It runs on a probe's own Python, which may be 3.7, so it imports nothing of firstbad.
Its argument says whom to ask: NVIDIA's driver, AMD's runtime, or torch.
"""

from __future__ import annotations

import ctypes
import glob
import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PREFIX = "firstbad gpu check: "


def ask_nvidia() -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"loaded": False, "said": str(error)}
    count = ctypes.c_int()
    error_code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if error_code:
        return {"error": error_code}
    uuids = []
    for position in range(count.value if hasattr(driver, "cuDeviceGetUuid") else 0):
        device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
        if not (driver.cuDeviceGet(ctypes.byref(device), position) or driver.cuDeviceGetUuid(uuid, device)):
            uuids.append(uuid.raw.hex())
    return {"count": count.value, "uuids": uuids}


def ask_amd() -> dict[str, Any]:
    # torch's wheels bring a runtime of their own, which is then the one that matters.
    places = [f"{folder}/{package}/lib" for folder in sys.path for package in ("torch", "_rocm_sdk_core")]
    bundled = [path for place in places for path in glob.glob(f"{glob.escape(place)}/libamdhip64.so*")]
    said = ""
    for library in (*bundled, "libamdhip64.so", "/opt/rocm/lib/libamdhip64.so"):
        try:
            runtime = ctypes.CDLL(library)
        except OSError as error:
            said = said or str(error)
            continue
        count = ctypes.c_int()
        error_code = runtime.hipGetDeviceCount(ctypes.byref(count))
        return {"error": error_code} if error_code else {"count": count.value}
    return {"loaded": False, "said": said}


def ask_torch() -> dict[str, Any]:
    torch = __import__("torch")
    if torch.cuda.is_available():
        architectures: list[str] = getattr(torch.cuda, "get_arch_list", list)()
        return {"count": torch.cuda.device_count(), "architectures": architectures}
    version = getattr(torch, "version", None)
    vendor = "AMD" if getattr(version, "hip", None) else "NVIDIA" if getattr(version, "cuda", None) else ""
    try:
        # `is_available` hides the reason, and this raises it.
        torch.cuda.init()
    except Exception as error:
        return {"vendor": vendor, "said": str(error)}
    return {"vendor": vendor}


if __name__ == "__main__":
    report = {"NVIDIA": ask_nvidia, "AMD": ask_amd, "torch": ask_torch}[sys.argv[1]]()
    sys.stdout.write(f"\n{PREFIX}{json.dumps(report)}\n")
