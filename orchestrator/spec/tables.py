"""Reading a TOML table into a pydantic model, with errors that name the file and the key."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.size import read_duration

MAX_SPEC_BYTES = 1_000_000

T = TypeVar("T")
M = TypeVar("M", bound="Table")


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )


def checked(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Lets pydantic put the key in front of one of our own messages."""

    def validate(value: Any) -> T:
        try:
            return read(value)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return validate


def as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            f"{text!r} is not a regular expression ({error}). Put \\ before ( [ and the like."
        ) from None
    if not text:
        raise BadInput("The pattern is empty, so it would match everything.")
    return text


def variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise BadInput(f"{text.partition('=')[0]!r} is not just the name of a variable.")
    return text


def _plain(value: object) -> object:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("It holds a NUL character")
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_plain, json_schema_input_type=str | float | bool)]
Texts = Annotated[
    list[Text], BeforeValidator(as_list, json_schema_input_type=list[str | float | bool] | str | float)
]
Pattern = Annotated[str, AfterValidator(checked(pattern))]
Name = Annotated[str, AfterValidator(checked(variable_name))]
Seconds = Annotated[
    float,
    BeforeValidator(checked(lambda value: read_duration(str(value))), json_schema_input_type=float | str),
]


def read_table(model: type[M], text: str, where: str) -> M:
    return validate(model, parse(text, where), where)


def parse(text: str, where: str) -> dict[str, Any]:
    try:
        # Numbers keep their spelling, so that torch = [2.10] never becomes 2.1.
        return tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1].strip()[:120] if line else ""
        hint = (
            ' Put versions in quotes, as in "4.54.1".'
            if re.search(r"(?<![\"'\w.])v?\d+\.\d+\.\d", shown)
            else ""
        )
        hint = " Use straight quotes." if re.search("[“”‘’]", shown) else hint
        raise BadInput(f"{where} is not valid TOML: {error}{f': {shown}' if shown else '.'}{hint}") from None


def validate(model: type[M], data: object, where: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the more useful of the two.
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        key = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"] if part != "[key]"
        )
        message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if problem["type"] == "extra_forbidden":
            known = sorted(_keys(model, problem["loc"][:-1]))
            message = "There is no such key." + (
                nearest(str(problem["loc"][-1]), known) or f" Use {', '.join(known)}."
            )
        elif problem["type"] == "model_type":
            message = "This should be a table."
        raise BadInput(f"{where}: {key.lstrip('.') or 'the file'}: {message.replace('?.', '?')}") from None


@contextmanager
def at(where: str, key: str) -> Iterator[None]:
    """Puts the file and the key in front of any complaint."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{where}: {key}: {error}") from None


def _keys(model: type[BaseModel], path: tuple[int | str, ...]) -> set[str]:
    for part in path:
        for name, field in model.model_fields.items():
            if part == (field.alias or name):
                model = next(_models(field.annotation), model)
                break
    return {field.alias or name for name, field in model.model_fields.items()}


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)
