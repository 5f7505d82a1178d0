"""A bug report that is ready to paste into a project's tracker."""

import re
import shlex
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.report.scrub import Scrubber
from orchestrator.report.wording import facts, headline


def bug_report(finding: Finding | None, probe: Probe | None, script: str | None) -> str:
    """`probe` is the failing one, and `script` the text of its reproducer."""
    scrubber = Scrubber([probe] if probe else [])
    name = probe.launch.script if probe and probe.launch else None
    material = finding, probe, name, script, plain_command(probe) if probe else None
    return "\n\n".join(_parts(*scrubber.value(material))) + "\n"


def plain_command(probe: Probe) -> str | None:
    """Runs a probe again with uv alone, on the very versions of its lock."""
    lock, launch = probe.lock, probe.launch
    if not lock or not launch:
        return None
    pins = [
        dist.filename or "."
        if dist.url.startswith(SNAPSHOT)
        else dist.url
        if dist.kind == "git"
        else f"{dist.name}=={dist.version}"
        for dist in lock.distributions
    ]
    install = [
        "uv",
        "pip",
        "install",
        "--no-deps",
        *([f"--exclude-newer={lock.as_of:%Y-%m-%dT%H:%M:%SZ}"] if _needs_date(probe) and lock.as_of else []),
    ]
    if "+" in lock.versions.get("torch", "") and lock.get("torch"):
        install.append(f"--torch-backend={lock.cuda}")
    starts = {
        "torchrun": ["torchrun", "--standalone", f"--nproc_per_node={launch.nproc}"],
        "deepspeed": ["deepspeed", f"--num_gpus={launch.nproc}"],
    }
    start = [*starts.get(launch.launcher, [launch.launcher]), launch.script] if launch.script else []
    variables = [f"{name}={shlex.quote(value)}" for name, value in launch.variables.items()]
    command = " ".join([*variables, shlex.join([*start, *launch.command]).replace("{port}", "29500")])
    if lock.image:
        steps = [shlex.join(["pip", "install", "--no-deps", *pins])] if pins else []
        inside = shlex.quote(" && ".join([*steps, command]))
        flags = f'--rm{" --gpus all" * bool(launch.gpus)} -v "$PWD":/work -w /work'
        return f"docker run {flags} {lock.image.reference} sh -c {inside}"
    steps = [f"uv venv --python {lock.python.rsplit('.', 1)[0]} repro-env", ". repro-env/bin/activate"]
    return "\n".join([*steps, *([shlex.join([*install, *pins])] if pins else []), command])


def _needs_date(probe: Probe) -> bool:
    """Pins alone give today's build tools, and the newest build of a release that has several."""
    return bool(
        probe.lock
        and (probe.lock.other_wheels or any(dist.kind == "sdist" for dist in probe.lock.distributions))
    )


def _parts(
    finding: Finding | None, probe: Probe | None, name: str | None, script: str | None, command: str | None
) -> Iterator[str]:
    if finding:
        yield f"## {headline(finding)}"
        yield "\n".join(f"- **{label}:** {_code(text)}" for label, text in facts(finding))
        yield from finding.notes
    elif probe:
        yield f"## {probe.case}: {probe.outcome}"
    if probe and probe.signature:
        stack = [f"{frame.path}:{frame.line} in {frame.function}" for frame in probe.signature.frames[-12:]]
        yield "### Error"
        yield _fenced("\n".join([*stack, probe.signature.printed or probe.signature.text]))
    if name and script:
        yield f"### Reproducer: {_code(name)}"
        yield _fenced(script, "python")
    if command:
        yield "### To reproduce"
        yield _fenced(command, "sh")
    if finding and finding.moved:
        yield "### What differs between the passing and the failing environment"
        yield "\n".join(
            [
                "| | passes | fails |",
                "|---|---|---|",
                *(
                    f"| {move.name} | {move.before or 'absent'} | {move.after or 'absent'} |"
                    for move in finding.moved
                ),
            ]
        )
    for change in finding.changes if finding else ():
        yield f"<details><summary>\n\n{_code(change.function)} changed, in {_code(change.path)}\n\n</summary>"
        yield _fenced(change.diff, "diff")
        yield "</details>"
    if probe and probe.lock:
        yield f"Python {probe.lock.python} on {probe.kind}. Found with firstbad."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    pad = " " * ("`" in text)
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


def _fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"
