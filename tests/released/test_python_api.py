"""The released Python API still takes the same arguments and returns the same shapes."""

import dataclasses
import enum
import inspect
import typing
from functools import cached_property

import orchestrator
from tests.released.pins import assert_kept


def api_facts():
    """Name a type that is not exported by each field that holds it, so that the class may be renamed."""
    for name in orchestrator.__all__:
        value = getattr(orchestrator, name)
        yield name
        if inspect.isclass(value):
            yield from class_facts(value, name)
        elif inspect.isfunction(value):
            yield from signature_facts(value, name)
        else:
            yield from (f"{name} may be {member.__name__}" for member in typing.get_args(value))


def class_facts(kind, path, parents=()):
    for base in kind.__mro__[1:]:
        if base is not object and (base.__module__ == "builtins" or is_exported(base)):
            yield f"{path} is a {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in kind)
    for name, member in inspect.getmembers_static(kind):
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield f"{path}.{name} can be read"
        elif inspect.isfunction(member) and is_ours(member):
            yield from signature_facts(member, f"{path}.{name}")
    if dataclasses.is_dataclass(kind):
        yield from signature_facts(kind, path)
        for field in dataclasses.fields(kind):
            yield f"{path}.{field.name} can be read"
            for inner in classes_in(field.type):
                if is_ours(inner) and not is_exported(inner) and inner not in parents:
                    yield from class_facts(inner, f"{path}.{field.name}", (*parents, kind))


def signature_facts(function, path):
    parameters = inspect.signature(function).parameters.values()
    for position, one in enumerate(parameters):
        place = "keyword" if one.kind is one.KEYWORD_ONLY else f"{one.kind.description} {position}"
        yield f"{path}({one.name}): {place}"
        if one.default is not one.empty:
            yield f"{path}({one.name}): default {default_of(function, one)}"
    # A new parameter without a default would break every call.
    yield f"{path}() requires {', '.join(one.name for one in parameters if one.default is one.empty) or 'nothing'}"


def default_of(function, parameter):
    default = parameter.default
    field = getattr(function, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    if dataclasses.is_dataclass(default) and default == type(default)():
        return "with its own defaults"
    return "a function" if inspect.isfunction(default) else repr(default)


def classes_in(annotation):
    if inspect.isclass(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from classes_in(argument)


def is_ours(value):
    return value.__module__.startswith("orchestrator.")


def is_exported(kind):
    return kind.__name__ in orchestrator.__all__ and getattr(orchestrator, kind.__name__) is kind


def test_the_python_api_is_kept():
    assert_kept("python-api", api_facts())
