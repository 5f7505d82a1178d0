"""Keep secrets out of a probe's result, without changing what the result says.

A distinct secret is hidden before the output is read, so that no signature is cut or hashed from it. A common one,
such as `admin`, is hidden only in the result: in the output it may be a word that the verdict rests on.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.model.checks import Checks, Scope
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Indexes
from orchestrator.model.secrets import NAMED, Secrets, is_common
from orchestrator.model.signature import Signature
from orchestrator.probe.workspace import Order
from orchestrator.system import inherit

_PARAMETERS = re.compile(r"\[(?!secret \w+\])| \(")


def known_secrets(declared: Iterable[str], indexes: Indexes) -> Secrets:
    """Return all that a job holds in confidence. `declared` names the variables that are its cases' secrets."""
    given = {name: os.environ.get(name, "") for name in declared}
    return Secrets(indexes.passwords | inherit.secrets() | given)


def secrets_of(order: Order) -> Secrets:
    """Return what a probe is given in confidence, apart from words that its lock or its `expect` shows anyway."""
    public = " ".join([order.launch.expect or "", *order.lock.versions]).lower()
    shown = set(re.findall(r"\w+", public))
    values = inherit.secrets() | order.secrets
    return Secrets(
        {name: value for name, value in values.items() if not (is_common(value) and value.lower() in shown)}
    )


def hidden_in(result: Result, secrets: Secrets) -> Result:
    if not secrets:
        return result
    measurement = result.measurement
    return replace(
        result,
        signature=result.signature and _in_signature(result.signature, secrets),
        reason=secrets.hide(result.reason),
        log=secrets.hide(result.log),
        warnings=tuple(map(secrets.hide, result.warnings)),
        checks=_in_checks(result.checks, secrets),
        measurement=measurement and replace(measurement, problem=secrets.hide(measurement.problem)),
    )


def for_agent(scope: Scope, secrets: Secrets) -> Scope:
    """Return a scope that the agent can follow, which knows each check by its real name."""
    only = tuple(map(_around, scope.only))
    spellings = str, lambda value: repr(value)[1:-1], lambda value: value.encode("unicode_escape").decode()
    without = dict.fromkeys(_real(name, secrets, spell) for name in scope.without for spell in spellings)
    return replace(scope, only=only if all(only) else (), without=tuple(without))


def _real(name: str, secrets: Secrets, spell: Callable[[str], str]) -> str:
    return NAMED.sub(lambda found: spell(secrets.values.get(found[1], found[0])), name)


def _around(name: str) -> str:
    """Return a check's name, or that of its group if a secret is in more than its parameters."""
    hidden = NAMED.search(_PARAMETERS.split(name)[0])
    if not hidden:
        return name
    start = name[: hidden.start()]
    return start.rpartition(next((mark for mark in ("::", "/") if mark in start), "."))[0]


def _in_signature(signature: Signature, secrets: Secrets) -> Signature:
    return replace(
        signature,
        text=secrets.hide(signature.text),
        printed=secrets.hide(signature.printed),
        tests=tuple(map(secrets.hide, signature.tests)),
        quotes=tuple(map(secrets.hide, signature.quotes)),
    )


def _in_checks(checks: Checks, secrets: Secrets) -> Checks:
    def hide(name: str) -> str:
        test = _PARAMETERS.split(name)[0]
        return test + secrets.hide_by_name(name[len(test) :])

    failed = {hide(name): _in_signature(error, secrets) for name, error in checks.failed.items()}
    passed = frozenset(map(hide, checks.passed)).difference(failed)
    return replace(
        checks,
        passed=passed,
        skipped=frozenset(map(hide, checks.skipped)).difference(passed, failed),
        failed=failed,
        groups=frozenset(map(hide, checks.groups)),
        crashed=frozenset(map(hide, checks.crashed)),
        troubled={hide(name): secrets.hide(why) for name, why in checks.troubled.items()},
    )
