"""Read the output of collect_env, `transformers env`, `accelerate env` and ds_report."""

import re

from orchestrator.model.versions import cuda_build
from orchestrator.spec.freezes.conda import CONDA_NAME, add_package
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.entry import Rank, release
from orchestrator.spec.freezes.pip_lines import read_requirement
from orchestrator.spec.requirements import NAME

# "GCC version" and "CMake version" have the same shape, so packages are known by name.
_PACKAGES = (
    "accelerate|bitsandbytes|datasets|deepspeed|diffusers|flax|fsspec|huggingface[_-]hub|jaxlib|jax|numpy"
    "|pandas|peft|pyarrow|pytorch|safetensors|tensorflow|tokenizers|torch|transformers|trl|vllm|xformers"
)
_SEPARATOR = r"[*`]*(?: *\([^()]{0,40}\))?(?: *:| \.{2,})"
_FACT = re.compile(
    rf"(?<![\w`*])[*`]*(?:(?P<name>python|{_PACKAGES})[*`]* version"
    rf"|(?P<other>cuda used to build pytorch|torch cuda version|deepspeed info|torch install path))"
    rf"(?P<separator>{_SEPARATOR})[*`]*",
    re.IGNORECASE,
)
_LISTED = re.compile(r"\[(?P<tool>pip3?|conda)\] ")
_BULLET = re.compile(r"(?:\S+ +\| )? *(?:[-*•] +)?")
_VERSION = re.compile(
    r"`?v?(?P<version>\d+\.\d[\w.+!-]*?)\.?`?(?![^\s,;])(?![ ,]*(?:and |or |-> |/ )?\d+\.\d)"
)
_PLACEHOLDER = re.compile(r"$|not installed|not found|could not collect|no relevant|none|n/a|<fill in>", re.I)
_MACHINE_FACT = re.compile(
    r"(?:gcc|clang|cmake|libc|cuda runtime|cuda|nvidia driver|cudnn|hip runtime|miopen runtime|rocm|cann)"
    r" version|bogomips|cpu.* mhz|rocm used to build",
    re.IGNORECASE,
)
_FILLER = re.compile(
    r"[^:]{1,60}:(?: .*)?|.* \.+ .*|/\S+\.so[.\d]*|\[\W*(?:WARNING|\d{4}-\d\d-\d\d).*|Not found"
    r"|Collecting environment information.*|Copy-and-paste the text below.*|DeepSpeed C\+\+/CUDA.*"
    r"|JIT compiled ops requires.*|runtime if needed.*|meet the required dependencies.*"
)


def unflatten_report(line: str) -> str:
    """Put each fact on a line of its own, where several share one."""
    starts = sorted(found.start() for form in (_FACT, _LISTED) for found in form.finditer(line))
    if len(starts) < 2:
        return line
    return "\n".join(line[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True))


def read_report_line(line: str, draft: Draft) -> bool:
    """Read a line about a package, Python or CUDA, and say whether it was one."""
    line = _without_bullet(line)
    if listed := _LISTED.match(line):
        draft.formats.append("collect_env")
        value = line[listed.end() :].strip()
        understood = _read_listed(listed["tool"], value, draft)
    elif fact := _FACT.match(line):
        value = line[fact.end() :].strip()
        understood = _read_fact(fact, value, draft)
    else:
        return False
    # In a flattened paste, a freeze may follow on the same line.
    has_more = re.search(r"\s\S+==\d", value)
    if has_more or not (understood or _PLACEHOLDER.match(value)):
        draft.note_unused(line)
    return True


def is_report_filler(line: str) -> bool:
    """Return whether this is one of the many lines of a report that say nothing about packages."""
    line = _without_bullet(line)
    may_name_release = re.search(r"(?i)version[*`]* *: *v?\d|: *v?\d+\.\d\S*$|\w==\d", line)
    return bool(_MACHINE_FACT.match(line) or (_FILLER.fullmatch(line) and not may_name_release))


def _without_bullet(line: str) -> str:
    return _BULLET.sub("", line, count=1)


def _read_listed(tool: str, value: str, draft: Draft) -> bool:
    if tool != "conda":
        if old := re.match(rf"({NAME}) \((\d\S*)\)", value):
            return read_requirement(f"{old[1]}=={old[2]}", draft)
        return "==" in value.partition(" ")[0] and read_requirement(value.partition(" ")[0], draft)
    if row := re.match(rf"({CONDA_NAME})\s+(\d\S*)(?:\s+(\S+))?(?:\s+(\S+)$)?", value):
        add_package(row[1], row[2], row[3] or "", draft, row[4] or "")
    return bool(row)


def _read_fact(fact: re.Match[str], value: str, draft: Draft) -> bool:
    key = (fact["name"] or fact["other"]).lower()
    if fact["separator"].endswith("."):
        draft.formats.append("ds_report")
    elif key == "cuda used to build pytorch":
        draft.formats.append("collect_env")
    elif fact[0].startswith("`"):
        draft.formats.append(f"{key} env")
    if key == "torch install path":
        if folder := re.search(r"[/\\]python(3\.\d+)", value):
            draft.add_python(folder[1], Rank.IMPORTED)
        return True
    if key == "cuda used to build pytorch" and value.startswith("None"):
        draft.cudas.append((Rank.IMPORTED, "cpu"))
        return True
    found = _VERSION.match(value)
    if not found:
        return False
    if "cuda" in key:
        draft.cudas.append((Rank.IMPORTED, cuda_build(found["version"])))
    else:
        draft.add(release(key.removesuffix(" info"), found["version"], Rank.IMPORTED))
    return True
