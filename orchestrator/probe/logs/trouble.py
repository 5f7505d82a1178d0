"""Recognise failures that the host or the network is to blame for, and no version."""

import re
from collections.abc import Iterator, Sequence

from orchestrator.model.normalise import shorten
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.exceptions import PEER_LOST, read_headline

GPU_MEMORY = re.compile(
    r"(?:CUDA|HIP|XPU|MPS backend)(?: error:| failure \d*| driver error:|\]:)? '?out of memory"
    r"|Cuda failure \d* ?'out of memory|CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED: Out of memory"
    r"|cupy[\w.]*OutOfMemoryError|_DEVICE_ALLOCATION_FAILED|Failed to CUDA (?:c|m)alloc"
)
_MAY_BE_GPU_MEMORY = re.compile(
    r"CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)|CUFFT_INTERNAL_ERROR"
    r"|[Uu]nable to find (?:an engine to execute|a valid cuDNN algorithm)|unhandled cuda error"
    r"|(?i:out.?of.?memory|\bOOM\b|resource_?exhausted|(?:failed|unable) to allocate|No executable batch size"
    r"|\b(?:free|available|enough|insufficient|GPU|device) (?:memory|V?RAM))"
)
"""Libraries say these when a card is full, and also for other reasons."""
_SIZE = r"(\d+(?:\.\d+)? (?:bytes|[KMG]iB))"
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_CONTEXT = 2**30
"""A process holds up to this much of a card beside what torch has allocated."""
_IDLE, _CROWDED = 0.03, 0.25
"""Others may hold this share of an idle card. Beyond the second, not even `expect` makes a lack of memory count."""

_BROKE_OFF = "A download broke off"
_KINDS = {
    "The disk is full": r"No space left on device|Disk quota exceeded|Not enough free disk space",
    "The host ran out of memory": (
        r"^[\w.]*MemoryError\b|Cannot allocate memory|DefaultCPUAllocator: (?:can't allocate|not enough)"
        r"|std::bad_alloc|out of shared memory|insufficient shared memory"
    ),
    "The process was killed from outside, most likely for want of memory": (
        r"^killed by SIGKILL|is killed by signal: Killed|died with <Signals\.SIGKILL"
        r"|Killed signal terminated program"
    ),
    "The host ran out of open files or threads": r"Too many open files|can't start new thread",
    "A socket's path was too long. Set TMPDIR to a shorter one": r"AF_UNIX path too long",
    "A port was taken": r"(?i:address already in use)|EADDRINUSE",
    "The GPU's driver is not working": (
        r"Driver/library version mismatch|CUDA driver initialization failed|CUDA unknown error"
        r"|Found no NVIDIA driver|NVIDIA driver on your system is too old|driver version is insufficient"
        r"|uncorrectable ECC error|fallen off the bus|busy or unavailable|system not yet initialized"
        r"|unsupported display driver / cuda driver combination|forward compatibility was attempted"
        r"|CUDA driver is a stub library|Unexpected error from (?:cuda|hip)GetDeviceCount"
        r"|CUDA_ERROR_(?:COMPAT_NOT_SUPPORTED_ON_DEVICE|SYSTEM_DRIVER_MISMATCH|SYSTEM_NOT_READY|STUB_LIBRARY)"
        r"|PTX was compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
        r"|libcuda\.so(?:\.1)?(?:: cannot open shared object file| cannot found)"
    ),
    "The probe saw no GPU": (
        r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device is detected"
        r"|CUDA_ERROR_NO_DEVICE|no GPU resources available"
    ),
    "The build has no code for this GPU": (
        r"no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|hipErrorNoBinaryForGpu"
        r"|HIP error: invalid device function"
    ),
    "Two processes were given one GPU. Set `gpus` to the number of processes": (
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU"
    ),
    "The host has no CUDA toolkit that suits this torch. Name one in CUDA_HOME": (
        r"MissingCUDAException|CUDAMismatchException|(?:CUDA|ROCM)_HOME environment variable is not set"
        r"|The detected CUDA version \(.*\) mismatches|No such file or directory: '[^']*\bnvcc'"
    ),
    "The network failed": (
        r"Temporary failure in name resolution|Name or service not known|nodename nor servname"
        r"|Could not resolve host|Network is unreachable|No route to host|Tunnel connection failed"
        r"|(?:Cannot|Unable to) connect to proxy|couldn't connect to 'http"
    ),
    # These name no host, so only the agent can tell that the server was the reproducer's own.
    _BROKE_OFF: (
        r"IncompleteRead|ChunkedEncodingError|ContentTooShortError|RemoteDisconnected|Connection aborted\."
        r"|^(?:httpx|httpcore)\.(?:Read|Connect|Write|Pool)(?:Timeout|Error)|peer closed connection without"
        r"|urlopen error .*(?:timed out|reset by peer)|The (?:read|handshake) operation timed out"
        r"|ClientPayloadError|Consistency check failed: file should be of size"
    ),
    "One rank lost another, whose own failure was not seen. --expect searches for it anyway": PEER_LOST.pattern,
    "A model hub wants a login": r"GatedRepoError|^[\w.]*(?:RepositoryNotFound|HfHubHTTP)Error: 40[13]\b",
}
_PATTERNS = {sentence: re.compile(pattern) for sentence, pattern in _KINDS.items()}

# These are about names and values. They may quote any words, such as a class called OutOfMemoryError.
_ABOUT_CODE = re.compile(r"(?:Assertion|Attribute|Import|ModuleNotFound|Name|Type|Key|Syntax)Error|Failed")
_STATUS = re.compile(
    r"\b(429|5\d\d) (?:Client Error|Server Error|Too Many Requests)"  # requests
    r"|(?:HTTP Error |(?:Client|Server) error '|ResponseError: |too many )(429|5\d\d)\b"
)
_UNREACHED = re.compile(
    r"Max retries exceeded|Failed to establish|Connection refused|timed out|Cannot connect to host"
)
_HOST = re.compile(r"(?:host='|https?://|connect to host )(\[[^\]]*\]|[\w.-]+)")
_OWN_HOST = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\]|testserver|test")
_FETCHING = re.compile(r"(?:^|/)http/client\.py$")
_CLIENT = re.compile(r"ConnectionPool\(host=|Cannot connect to host")

NO_COMMAND = ": command not found"
"""The end of the signature of a run that lacks a program which another release has."""

_REACH = 20
"""Only this many last lines are read."""
_OF_A_CHILD = re.compile(r"CalledProcessError|returncode|(?i:exit (?:code|status))|\*\*\* .*Error \d")
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_AFTER_A_LOST_WRITE = re.compile(r"(?:Assertion|FileNotFound|EOF|OS)Error")
_NOT_FOUND = re.compile(
    r"^\S*sh: (?:line )?(?:\d+: )?([\w./+-]+): (?:command )?not found"
    r"|^(?:g?make(?:\[\d+\])?|\S*env): ['‘]?([\w./+-]+)['’]?: (?:No such file or directory|Command not found)"
)
_NOT_STARTED = re.compile(
    r"FileNotFoundError: .*No such file or directory: '((?:/(?:usr|opt|bin)/(?!.*-packages/)\S*?)?[\w.+-]+)'"
)


def trouble(
    signature: Signature, expect: str | None, gpu_taken: float | None = None, *, own_server: bool = False
) -> str | None:
    """Return a sentence, if this failure is our side's and is not the one that the case is about.

    `gpu_taken` is the share of the probe's GPU that was still in use after it had ended, if that is known.
    `own_server` says that the probe called only servers that it had started.
    """
    is_expected = bool(expect and signature.matches(expect))
    for error in _errors(signature):
        if GPU_MEMORY.search(error):
            sentence = _lack_of_gpu_memory(error, gpu_taken, is_expected)
        elif is_expected:
            continue
        elif (gpu_taken or 0) > _IDLE and _MAY_BE_GPU_MEMORY.search(error):
            sentence = f"The GPU may have run out of memory, as others hold {gpu_taken:.0%} of it"
        else:
            sentence = _blame(error, own_server)
        if sentence:
            return f"{sentence}: {shorten(error)}"
    if is_expected or own_server:
        return None
    fetching = any(_FETCHING.search(frame.path) for frame in signature.frames)
    if fetching and signature.text.startswith(("ConnectionResetError", "TimeoutError")):
        return f"{_BROKE_OFF}: {signature.text}"
    return None


def _lack_of_gpu_memory(error: str, gpu_taken: float | None, is_expected: bool) -> str | None:
    """Return a sentence, unless the probe had the card to itself. Only then is the lack its own doing."""
    stated = _held_by_others(error)
    taken = gpu_taken if stated is None else stated
    if taken is None:
        return None if is_expected else "The GPU ran out of memory"
    if taken > (_CROWDED if is_expected else _IDLE):
        return f"The GPU ran out of memory, while others held {taken:.0%} of it"
    return None


def _held_by_others(error: str) -> float | None:
    """Return the share of a card that other processes held, by the figures in torch's own message."""

    def size(pattern: str) -> float | None:
        found = re.search(pattern.replace("SIZE", _SIZE), error)
        number, _, unit = found[found.lastindex or 0].partition(" ") if found else ("", "", "")
        return float(number) * _UNITS[unit] if found else None

    total, free = size("total capaci?ty of SIZE|SIZE total capacity"), size("SIZE (?:is )?free")
    if not total or free is None:
        return None
    own = size("this process has SIZE")
    # In a container torch does not know its own process, older releases never did, and WSL reports 2**64 bytes.
    if own is None or own > total:
        if (allocated := size("SIZE is allocated by PyTorch|SIZE reserved in total")) is None:
            return None
        own = allocated + (size("SIZE is reserved by PyTorch but") or 0) + _CONTEXT
    return max(total - free - own, 0) / total


def _errors(signature: Signature) -> Iterator[str]:
    lines = signature.printed.splitlines()
    if signature.kind == "signal":
        yield next(filter(GPU_MEMORY.search, lines), signature.text)
    elif signature.kind in ("exit", "text"):
        yield from lines
    elif signature.kind != "timeout":
        # Only an error's first line is surely its own; what follows may be other output.
        lines = lines or [signature.text]
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            raised = read_headline(line.rstrip())
            if raised and not _ABOUT_CODE.fullmatch(raised.name) and _names_an_exception(raised.name):
                yield f"{line} {following.strip()}" if line.rstrip().endswith(":") else line
            elif line == "Last error:":  # NCCL
                yield following


def _names_an_exception(name: str) -> bool:
    return "." in name or name.endswith(("Error", "Exception"))


def _blame(error: str, own_server: bool) -> str | None:
    for sentence, pattern in _PATTERNS.items():
        if pattern.search(error) and not (own_server and sentence is _BROKE_OFF):
            return sentence
    host = _HOST.search(error)
    remote = host is not None and not _OWN_HOST.fullmatch(host[1])
    if found := _STATUS.search(error):
        status = found[1] or found[2]
        # A 500 from a server that the reproducer runs itself is how a web framework's regression looks.
        if status in ("429", "502", "503", "504") or remote or "HfHubHTTPError" in error:
            return f"A server answered {status}"
    if remote and _CLIENT.search(error) and _UNREACHED.search(error) and "SSLError" not in error:
        return "The network failed"
    return None


def child_trouble(signature: Signature, said: Sequence[str], expect: str | None) -> str | None:
    """Return a sentence, if the lines before this failure show that it is the host's. `expect` overrides that.

    The reproducer then fails with only an exit code to show, and the cause is in the other program's own words.
    """
    if signature.kind == "timeout" or (expect and signature.matches(expect)):
        return None
    starting = any(frame.function == "_execute_child" for frame in signature.frames[-1:])
    if starting and (found := _NOT_STARTED.search(signature.printed)):
        return _missing(found[1])
    said = said[-_REACH:]
    if expect and any(re.search(expect, line) for line in said):
        return None
    # A program that went on for long has survived its complaint, unless that left a file missing or short.
    of_a_child = _OF_A_CHILD.search("\n".join([signature.printed or signature.text, *said[-1:]]))
    last = said[-3:] if of_a_child else said[-1:] if signature.kind == "exit" else []
    earlier = said if last or _AFTER_A_LOST_WRITE.match(signature.text) else []
    for line in (*reversed(last), *filter(_FULL_DISK.search, earlier)):
        if found := _NOT_FOUND.match(line):
            return _missing(found[1] or found[2])
        if sentence := trouble(Signature("exit", line, line), None):
            return sentence
    return None


def missing_program(reason: str) -> str | None:
    """Return the program that an error is about, if its reason says that one was not found or could not be started."""
    found = re.match(
        r"The program ([\w.+-]+) was not found\. |([\w.+-]+) is not in the (?:environment|image)\. ", reason
    )
    return found[1] or found[2] if found else None


def _missing(program: str) -> str:
    if in_venv := re.fullmatch(r"[\w./-]*venv/bin/(.+)", program):
        return f"{program} was not found, as a probe has a venv of its own. Write just `{in_venv[1]}`."
    return (
        f"The program {program} was not found. Install it, or add the package that provides it with --with. "
        f"If a version is to blame for that, search with --expect {program}."
    )
