"""Read a TOML table into a pydantic model, with errors that name the file and the key."""

import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from orchestrator.model.addresses import redacted
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.size import read_duration

MAX_SPEC_BYTES = 1_000_000

_MESSAGES = {
    "model_type": "This should be a table.",
    "dict_type": "This should be a table.",
    "string_type": "This should be one value, in quotes.",
    "missing": "This key is needed.",
}

T = TypeVar("T")
M = TypeVar("M", bound="SpecTable")


class SpecTable(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )


def checked(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Wrap a parser as a pydantic validator, so that its BadInput message gets the key in front."""

    def validate(value: Any) -> T:
        try:
            return read(value)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return validate


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def one_or_more(kind: Any) -> BeforeValidator:
    """Return a validator that accepts a single value in place of a list, and says so in the schema."""
    return BeforeValidator(as_list, json_schema_input_type=list[kind] | kind)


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
Texts = Annotated[list[Text], one_or_more(str | float | bool)]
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
        written = text.split("\n")[int(line[1]) - 1] if line else ""
        shown = written.strip()
        hint = (
            ' Put versions in quotes, as in "4.54.1".'
            if re.search(r"(?<![\"'\w.])v?\d+\.\d+\.\d", shown)
            else ""
        )
        hint = " Use straight quotes." if re.search("[“”‘’]", shown) else hint
        if "Unescaped '\\'" in str(error):
            hint = " Put text with backslashes in 'single quotes'."
        elif shown.startswith("```"):
            hint = " Remove the Markdown fences."
        elif odd := re.search(r"[^\S \t]|[\u200b-\u200f\u2060\ufeff]", written):
            hint = f" It holds the invisible character U+{ord(odd[0]):04X}; retype the line."
        shown = redacted(shown)[:120]
        raise BadInput(f"{where} is not valid TOML: {error}{f': {shown}' if shown else '.'}{hint}") from None


def validate(model: type[M], data: object, where: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the more useful of the two.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"] if part != "[key]"
        )
        message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if problem["type"] == "extra_forbidden":
            message = _no_such_key(model, problem["loc"])
        elif problem["type"] == "literal_error":
            message += nearest(str(problem["input"]), re.findall(r"'(.*?)'", message))
        else:
            message = _MESSAGES.get(problem["type"], message)
        raise BadInput(f"{where}: {key.lstrip('.') or 'the file'}: {message.replace('?.', '?')}") from None


def _no_such_key(model: type[BaseModel], path: tuple[int | str, ...]) -> str:
    key, known = str(path[-1]), sorted(_keys(model, path[:-1]))
    if key in _keys(model, ()):
        return misplaced(key)
    return "There is no such key." + (nearest(key, known) or f" Use {', '.join(known)}.")


def misplaced(key: str) -> str:
    return f"In TOML, a key belongs to the [table] above it. Move {key} up, before the first table."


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
