"""Write the template for a new case."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from orchestrator.model.failure_identity import literal
from orchestrator.model.requirement import name_of
from orchestrator.model.signature import Signature
from orchestrator.spec.well_known import WELL_KNOWN

_DISTRIBUTIONS = {
    "PIL": "pillow",
    "_pytest": "pytest",
    "attr": "attrs",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "functorch": "torch",
    "hydra": "hydra-core",
    "mpl_toolkits": "matplotlib",
    "skimage": "scikit-image",
    "pkg_resources": "setuptools",
    "bs4": "beautifulsoup4",
    "jwt": "pyjwt",
    "dotenv": "python-dotenv",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_LAUNCHER_NEEDS = {"torchrun": ["torch"], "deepspeed": ["torch", "deepspeed"], "pytest": ["pytest"]}
_BODY = '''"""What goes wrong, in a line."""

# The smallest code that shows the failure goes here. Raise to fail, return to pass, exit with 125 to skip.
raise SystemExit(125)
'''
_TEST = '''"""What goes wrong, in a line."""

import pytest


def test_case():
    pytest.exit("The smallest code that shows the failure goes here.", returncode=125)
'''


def scaffold(
    log: str = "",
    failure: Signature | None = None,
    *,
    code: str = "",
    needs: Sequence[str] = (),
    unknown: Sequence[str] = (),
    is_test: bool = False,
) -> str:
    """Return a script whose header is filled in from a log. Without `code`, it skips until its body is written.

    `needs` are requirements that it is known to have, and `unknown` are modules of no known package.
    `is_test` says that pytest has to run the code.
    """
    modules, launcher = installed_modules(log, failure), _launcher(log)
    if code and (is_test or launcher == "pytest"):
        launcher = "pytest" if is_test else "python"
    packages = _packages([*([] if code else modules), *_LAUNCHER_NEEDS.get(launcher, [])])
    packages = [name for name in packages if name not in map(name_of, needs)]
    lines = [f"dependencies = {json.dumps([*needs, *(name for name in packages if name in WELL_KNOWN)])}"]
    # A module's name is not its package's: the apex on the default index is an unrelated project.
    if guessed := [*unknown, *(name for name in packages if name not in WELL_KNOWN and name != "apex")]:
        lines.append(f"# Add the packages that provide these modules: {', '.join(guessed)}")
    lines += ["", "[tool.firstbad]"]
    if failure:
        expect = _expect(failure)
        # Only pytest says what an `assert` compared.
        if code and not is_test and re.search(r"(?m)^E +(?:AssertionError: )?assert ", log):
            expect = "AssertionError"
        lines.append(f"expect = {json.dumps(expect, ensure_ascii=False)}")
    if launcher != "python":
        lines.append(f'launcher = "{launcher}"')
    if launcher in ("torchrun", "deepspeed"):
        count = re.search(r"--(?:nproc[_-]per[_-]node|num_gpus)[= ](\d+)", log)
        ranks = [int(rank) + 1 for rank in re.findall(r"\[rank(\d+)\]", log)]
        lines.append(f"nproc = {count[1] if count else max(ranks, default=1)}")
    suspect = _packages(modules[-1:]) or ["NAME"]
    if not code:
        lines.append(f'# bisect = {{ package = "{suspect[0]}", good = "A", bad = "B" }}')
    if "apex" in packages:
        lines += ["", "[tool.firstbad.build.apex]", 'source = "git+https://github.com/NVIDIA/apex"']
        lines.append('options = ["--cpp_ext", "--cuda_ext"]')
    header = "\n".join(f"# {line}".rstrip() for line in ["/// script", *lines, "///"])
    return f"{header}\n{code or (_TEST if launcher == 'pytest' else _BODY)}"


def installed_modules(log: str, failure: Signature | None) -> list[str]:
    """Return the top module of each call on the stack that is in an installed package, outermost first."""
    paths, log = [frame.path for frame in failure.frames] if failure else [], log.replace("\\", "/")
    return [path.partition("/")[0].removesuffix(".py") for path in paths if f"-packages/{path}" in log]


def package_of(module: str) -> str:
    """Return the likeliest name of the package that provides a module."""
    return _DISTRIBUTIONS.get(module, module).lower().replace("_", "-").strip("-")


def _packages(modules: Iterable[str]) -> list[str]:
    plain = (module for module in modules if module in _DISTRIBUTIONS or re.fullmatch(r"[A-Za-z]\w*", module))
    return list(
        dict.fromkeys(package_of(module) for module in plain if module not in sys.stdlib_module_names)
    )


def _launcher(log: str) -> str:
    for launcher, signs in [
        ("deepspeed", r"launch\.py:\d+:(main|sigkill_handler)|(^|\$ )deepspeed "),
        ("torchrun", r"torchrun|ChildFailedError|torch\.distributed\.(launch|run)|\[rank\d+\]"),
        ("pytest", r"test session starts|short test summary info"),
    ]:
        if re.search(signs, log, re.MULTILINE):
            return launcher
    return "python"


def _expect(failure: Signature) -> str:
    """Return the pattern for `expect`. It leaves out the test's name, which will differ in the new case."""
    text = failure.tests[0].partition(": ")[2] if failure.tests else failure.text
    # An error with no message is known by its place, which will differ too.
    text = re.sub(r"^([\w.]+) at \S+:\d+$", r"\1", text)
    # A reporter may have cut it short.
    text = text.removesuffix("…").rstrip()
    return literal(text if len(text) <= 120 else text[:120].rpartition(" ")[0] or text[:120])
