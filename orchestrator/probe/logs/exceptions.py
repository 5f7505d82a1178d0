"""Exceptions as a log shows them, and the one in a chain that identifies the failure."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import islice

from orchestrator.model.normalise import frame_path, is_own, normalise, shorten
from orchestrator.model.signature import Frame, Signature

NAME = r"[A-Za-z_][\w.<>]{0,200}"
ERROR_NAME = r"(?:[A-Za-z_][\w.<>]{0,200}?)?(?:Error|Exception|ExceptionGroup|Interrupt|Exit)"
"""A name that can hardly be anything but an exception's."""

AGENT = "/_firstbad_agent/"
"""Frames with this in their path are ours, and no part of a failure."""

_HEADLINE = re.compile(rf"({NAME})(?::(?: (.*))?)?")
_MESSAGE_LINES = 60

_PRINTED = 20_000

# torch.compile raises these `from None`, with the true error in the message.
_WRAPPERS = re.compile(
    r"BackendCompilerFailed|InductorError|LoweringException|InternalTorchDynamoError|TorchRuntimeError"
)
_WRAPPED = re.compile(rf"(?:^|raised:?\s)({ERROR_NAME}(?::.*)?)$", re.MULTILINE)
_WRAPPED_REPR = re.compile(rf": got ({ERROR_NAME})\(['\"](.*)['\"]\)$", re.MULTILINE)
_QUOTED = re.compile(rf"{ERROR_NAME}: \S")
_VALIDATION = re.compile(r"\d+ validation errors? for ")
# What follows these is the compiler's command line, which says nothing of the fault.
_BUILDING = re.compile(r"Error building extension '[^']*'|C\+\+ compile error")
_COMPILER = re.compile(r"(?:: (?:fatal )?error:|nvcc fatal\s*:) (.*)")
# Words that a comparison prints whatever it compared.
_ANY_COMPARISON = re.compile(
    r"(?:Arrays|Items|Tensor-likes|Scalars) are not|Not equal to tolerance|(?:False|True|None) is not \w+$"
    r"|assert (?:False|None|not True)$"
)

PEER_LOST = re.compile(
    r"(?:pair\.cc:\d+\]|Dist(?:Network|Store)Error|store->get\()[^\n]{0,200}?"
    r"(?:Connection (?:reset|closed) by (?:remote )?peer|Socket (?:unexpectedly )?closed|Broken pipe)"
    r"|Connection was likely closed|remote process exited or there was|ncclRemoteError|NCCL communicator was aborted"
)
PEER_LATE = re.compile(
    r"Timed out waiting \d+ms for (?:recv|send) operation|\.cc:\d+\] (?:Read|Write) timeout"
    r"|Application timeout caused pair closure|(?:timed out in|failed to pass) monitoredBarrier"
    r"|Watchdog caught collective operation timeout|wait timeout after \d+ms|seconds waiting for clients"
    r"|(?:Error|got error): (?:Socket Timeout|Wait timeout)"
)
# The store of older releases does not name itself.
ECHO = re.compile(
    f"{PEER_LOST.pattern}|{PEER_LATE.pattern}|RuntimeError: (?:Connection reset by peer|Broken pipe)"
)
"""gloo, NCCL, its watchdog and torch's store say that another rank has gone, or has not come in time."""


class Relation(Enum):
    """How an exception is tied to the one printed before it."""

    NONE = auto()
    CAUSED = auto()
    """It was raised `from` that one."""
    DURING = auto()
    """It was raised while that one was being handled."""
    QUOTED = auto()
    """It was printed in that one's message, as when a worker's error is raised again in the parent."""
    MEMBER = auto()
    """It is the next member of a group."""


MARKERS = {
    "The above exception was the direct cause of the following exception:": Relation.CAUSED,
    "During handling of the above exception, another exception occurred:": Relation.DURING,
}


@dataclass
class StackEntry:
    path: str
    line: int
    function: str
    source: str = ""


@dataclass
class Raised:
    name: str
    message: list[str]
    """Nothing marks where a message ends, so lines after the first may be other output."""
    calls: list[StackEntry] = field(default_factory=list)
    link: Relation = Relation.NONE
    in_group: bool = False

    @property
    def printed(self) -> str:
        return f"{self.name}: " + "\n".join(self.message) if self.message else self.name

    @property
    def headline(self) -> str:
        return self.printed.partition("\n")[0]

    def continue_with(self, text: str) -> None:
        if self.message and len(self.message) < _MESSAGE_LINES:
            self.message.append(text)


def read_headline(text: str) -> Raised | None:
    """Return the exception in a line such as `KeyError: 'x'`."""
    if found := _HEADLINE.fullmatch(text):
        return Raised(found[1], [] if text == found[1] else [found[2] or ""])
    return None


def signature_of(chain: list[Raised]) -> Signature:
    roots = {describe(root): root for root in roots_of(chain)}
    texts = sorted(roots)
    printed = "\n".join(raised.printed for raised in chain)
    return Signature(
        "exception", shorten("; ".join(texts)), printed[-_PRINTED:], frames_of(roots[texts[0]].calls)
    )


def frames_of(calls: list[StackEntry]) -> tuple[Frame, ...]:
    return tuple(Frame(frame_path(call.path), call.line, call.function or "<module>") for call in calls)


def roots_of(chain: list[Raised]) -> list[Raised]:
    """Return the exception that says what went wrong, or that of each member of a group.

    An explicit cause is followed, since wrappers come and go between releases. An exception that was merely
    being handled is not: it is as often a lookup's miss as a fault.
    """
    handled = [
        at for at, raised in enumerate(chain) if raised.link is Relation.DURING and not raised.in_group
    ]
    chain = chain[handled[-1] :] if handled else chain
    members: list[list[Raised]] = []
    for raised in chain:
        if raised.link is Relation.MEMBER or not members:
            members.append([])
        members[-1].append(raised)
    leaves = [member for member in members if not _is_group(member[-1])]
    return [_unwrap(_first_cause(member)) for member in leaves or members]


def describe(raised: Raised) -> str:
    """Describe an exception in one normalised line."""
    name = _short_name(raised.name)
    message = normalise(_gist(raised.message))
    last = next((call for call in reversed(raised.calls) if AGENT not in call.path), None)
    if not message:
        if last and last.source and not last.source.startswith("raise"):
            return f"{name}: {_code(last.source)}"
        if last and last.function == "<module>" and is_own(last.path):
            return f"{name} at {last.path.rpartition('/')[2]}:{last.line}"
        return f"{name} in {last.function}" if last and last.function else name
    if name in ("SyntaxError", "IndentationError") and last and last.source and not last.function:
        return f"{name}: {message}, in `{_code(last.source)}`"
    if name == "AssertionError" and _ANY_COMPARISON.match(message):
        own = [call.source for call in raised.calls if is_own(call.path) and call.source]
        if own:
            return f"{name}: {message}, in `{_code(own[-1])}`"
    return f"{name}: {message}"


def _first_cause(chain: list[Raised]) -> Raised:
    root = chain[-1]
    for at in range(len(chain) - 1, 0, -1):
        if chain[at].link is not Relation.CAUSED:
            break
        cause = chain[at - 1]
        # A StopIteration, a queue.Empty or a child's exit status says less than what was made of it.
        if (
            (cause.message and _short_name(cause.name) != "CalledProcessError")
            or cause.name == "AssertionError"
            or not root.message
        ):
            root = cause
    return root


def _unwrap(raised: Raised) -> Raised:
    while _WRAPPERS.fullmatch(_short_name(raised.name)):
        message = "\n".join(raised.message)
        if (found := _WRAPPED.search(message)) and (inner := read_headline(found[1])):
            rest = message[found.end() :].splitlines()[1:] if inner.message else []
            raised = replace(raised, name=inner.name, message=inner.message + rest)
        elif found := _WRAPPED_REPR.search(message):
            raised = replace(raised, name=found[1], message=[found[2]])
        else:
            break
    return _quoted_in(raised) or raised


def _quoted_in(raised: Raised) -> Raised | None:
    """Return the error on a later line of a message, where a runner puts that of its task."""
    later = (line.strip() for line in reversed(raised.message[1:]))
    inner = read_headline(next((line for line in later if _QUOTED.match(line)), ""))
    # An assertion may quote any output that it compared.
    if (
        not inner
        or _short_name(raised.name) in ("AssertionError", "Failed")
        or _BUILDING.match(raised.message[0])
    ):
        return None
    return replace(raised, name=inner.name, message=inner.message)


def _gist(message: list[str]) -> str:
    """Return the first line, and the next if that is only a heading. The rest is mostly advice, which drifts."""
    lines = [line.strip() for line in message if line.strip(" =-*")]
    if not lines:
        return ""
    if _VALIDATION.match(lines[0]):
        return " ".join(line.partition(" [type=")[0] for line in lines[:3])
    if building := _BUILDING.match(lines[0]):
        complaints = (found[1] for line in lines if (found := _COMPILER.search(line)))
        return ": ".join([building[0], *islice(complaints, 1)])
    if "Last error:" in lines[:-1]:  # NCCL
        return f"{lines[0]} {lines[lines.index('Last error:') + 1]}"
    return " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]


def _short_name(name: str) -> str:
    """Classes move between modules from release to release, but `error` alone would say nothing."""
    last = name.rpartition(".")[2]
    return last if last.lstrip("_")[:1].isupper() else name.removeprefix("__main__.")


def _is_group(raised: Raised) -> bool:
    return raised.headline.endswith(("sub-exception)", "sub-exceptions)"))


def _code(source: str) -> str:
    return " ".join(source.partition("  #")[0].split())
