"""The kinds of value that settings hold. Each also takes text, as an environment variable gives it."""

import json
import os
import re
from collections.abc import Callable
from datetime import UTC
from importlib.util import find_spec
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from filecue.rules import dated, places, selection, states
from filecue.rules.templates import UnknownFilter, template
from filecue.rules.units import parse_duration, parse_size

T = TypeVar("T")

NAME = re.compile(r"[a-z][a-z0-9_]*")
# The sign of `%Y`, but not of `5%yield`.
_DATE_SIGN = re.compile(r"%(?=[Yy](?![a-z]{2})|m%d)")
_REAL_SIGN = "{{ '%' }}"


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


def from_json(value: str, example: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError(f"not valid JSON; write it like {example}") from None


def as_list(value: object) -> object:
    # `[ab]*.csv` is one glob, and `["a", "b"]` a list.
    if isinstance(value, str) and re.fullmatch(r"""\s*\[\s*(["'].*|\]\s*|.*, .*\]\s*)""", value, re.DOTALL):
        return from_json(value, '["one", "two"]')
    return value if isinstance(value, list | tuple) else [value]


def as_table(value: object) -> object:
    if isinstance(value, str) and re.match(r"\s*\{(?![{%])", value):
        return from_json(value, '{"key": "value"}')
    return value


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character; remove it")
    return str(value) if isinstance(value, int | float) else value


def _not_empty(size: int) -> int:
    if size <= 0:
        raise ValueError("must be more than 0 bytes; for no limit, leave it out")
    return size


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0")
    return seconds


def _template(text: str) -> str:
    return template(text).text


def _secret_template(text: str) -> str:
    try:
        return _template(text)
    except UnknownFilter:
        raise ValueError(
            "uses a template filter or test that doesn't exist, not shown because it may be secret; check the name "
            'after "|" or "is": only Jinja\'s built-in ones exist'
        ) from None
    except ValueError:
        raise ValueError(
            "bad template, not shown because it may be secret; check its names, "
            "or keep its braces as they are with {% raw %}…{% endraw %}"
        ) from None


def _no_placeholder(text: str) -> str:
    if "{{" in text:
        raise ValueError("can't hold a placeholder; write the path out")
    return text


def _no_bare_date(text: str) -> str:
    if _DATE_SIGN.search(re.sub(r"\{\{.*?\}\}|\{%.*?%\}", " ", text)):
        raise ValueError(
            "%Y and the like are no date on their own; write {{ now.strftime('%Y%m%d') }}, "
            f'or a real "%" as {_REAL_SIGN}'
        )
    return text


def undated(folder: str) -> str:
    """A real folder, written so that no part of its name is refused as a date."""
    return _DATE_SIGN.sub(_REAL_SIGN, folder)


def _glob(pattern: str) -> str:
    if not pattern.strip():
        raise ValueError('is empty; write a glob like "*.csv"')
    if pattern != pattern.strip():
        raise ValueError('starts or ends with a space; remove it, or write it as "[ ]"')
    if pattern.startswith(("/", "../")):
        raise ValueError('must be relative to the trigger\'s path, like "*.csv" or "daily/*.csv"')
    if re.fullmatch(r"""(["']).*\1|\[\*[^]].*\]""", pattern):
        raise ValueError('has quotes or brackets around it; write *.csv, or a list as JSON: ["*.csv", "*.txt"]')
    if pattern.startswith("!"):
        raise ValueError('"!" doesn\'t negate; put the glob under exclude, or write a real "!" as "\\!"')
    if re.search(r"\\\.|\\d[+*{\\]|^\^.*\.[*+]|\.[*+].*\$$", pattern):
        raise ValueError('looks like a regular expression; write a glob, like "*.csv" or "orders_[0-9]*.csv"')
    if re.search(r"[\w*]\\[\w*]", pattern):
        raise ValueError('a backslash doesn\'t part folders; write "daily/*.csv", or a real "*" as "[*]"')
    if any(re.search(r"[,;|]\s*\*|\.[\w*]+\s+\*\.", choice) for choice in selection.expand(pattern)):
        raise ValueError('looks like several globs; write ["*.csv", "*.txt"] or "*.{csv,txt}", or a real "," as "[,]"')
    return pattern


def glob_template(text: str) -> str:
    _glob(re.sub(r"\{\{.*?\}\}", "x", text))
    return text


def matching(pattern: str, otherwise: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(otherwise)
        return text

    return check


def need_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        raise ValueError(f"needs the extra \"{extra}\"; in filecue's checkout, run: pip install '.[{extra}]'")


def needs_extra(module: str, extra: str) -> Any:
    """A validator for a table that can't be used without it."""

    def check(table: object) -> object:
        need_extra(module, extra)
        return table

    return model_validator(mode="before")(staticmethod(check))


def _local_or_remote(place: str) -> str:
    if url := places.url(place):
        places.check(url)
        need_extra(*{"sftp": ("asyncssh", "sftp"), "s3": ("botocore", "s3")}[url.scheme])
        return place
    return _refuse_url("give a local folder, sftp://… or s3://…")(place)


def _refuse_url(way_out: str) -> Callable[[str], str]:
    def check(path: str) -> str:
        if scheme := re.match(r"([a-zA-Z][a-zA-Z0-9+]*)://", path):
            raise ValueError(f"{scheme[1]}:// is not supported; {way_out}")
        if not path.strip():
            raise ValueError(f"is empty; {way_out}")
        if re.match(r"\$[{A-Za-z]", path) or os.path.expanduser(path.partition("/")[0]).startswith("~"):
            raise ValueError("starts with a variable or an unknown user, which isn't expanded; write the path out")
        if re.search(r"[\x00-\x1f]", path):
            raise ValueError("holds a control character; write the path with forward slashes")
        return path

    return check


def _dated_folder(path: str, info: ValidationInfo) -> str:
    if not dated.is_dated(dated.check(path)):
        return _absolute(path, info)
    root = dated.root_of(path)
    below = path[len(root) :].strip("/")
    example = dated.render(below, dated.SOME_DAY, UTC)
    if re.search(r"[*?]", example) or {".", ".."} & set(example.split("/")):
        raise ValueError('after a placeholder there can be no wildcard and no ".."; put wildcards in patterns')
    return os.path.join(_absolute(root, info), below)


def base_folder(info: ValidationInfo) -> str:
    return str(info.context["base"]) if info.context else os.getcwd()


def _absolute(path: str, info: ValidationInfo) -> str:
    try:
        os.fsencode("" if places.url(path) else path)
    except UnicodeError:
        raise ValueError(
            "the locale has no bytes for some of its letters; set PYTHONUTF8=1 or a UTF-8 locale"
        ) from None
    return places.resolve(base_folder(info), os.path.expanduser(path))


def _state(state: str, info: ValidationInfo) -> str:
    if re.search(r"(^|\s)(host|dbname|user|password) *=", state):
        raise ValueError("is in libpq's form of keywords; write it as a postgresql:// URL")
    if not states.is_url(state):
        return _absolute(_refuse_url("give a file for SQLite, or a postgresql:// URL")(state), info)
    states.check(state)
    need_extra("asyncpg", "postgresql")
    return state


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    match = re.fullmatch(r"(?:(?:\[([\w:.%]+)\]|([\w.-]+)):)?(\d{1,5})", str(value).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError('not an address; write it like "127.0.0.1:8080" or "0.0.0.0:8080"')
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _variable_name(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError('not a variable name; it can\'t be empty or hold "="')
    return name


Text = Annotated[str, BeforeValidator(_as_text)]
TemplateText = Annotated[Text, AfterValidator(_template)]
SecretTemplateText = Annotated[Text, AfterValidator(_secret_template)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Glob = Annotated[Text, AfterValidator(_no_bare_date), AfterValidator(dated.check), AfterValidator(glob_template)]
Duration = Annotated[float, PlainValidator(parse_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Size = Annotated[int, PlainValidator(parse_size)]
PositiveSize = Annotated[Size, AfterValidator(_not_empty)]
Listen = Annotated[Address, PlainValidator(_address)]
Many = Annotated[tuple[T, ...], BeforeValidator(as_list)]
OneOrMore = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(as_list)]
Table = Annotated[T, BeforeValidator(as_table)]
Params = Table[dict[str, JsonValue]]

_Folder = Annotated[Text, AfterValidator(_refuse_url("give a local folder"))]
Folder = Annotated[_Folder, AfterValidator(_no_placeholder), AfterValidator(_absolute)]
_Place = Annotated[Text, AfterValidator(_local_or_remote)]
_PlaceTemplate = Annotated[_Place, AfterValidator(_no_bare_date)]
Place = Annotated[_Place, AfterValidator(_no_placeholder), AfterValidator(_absolute)]
DatedFolder = Annotated[_PlaceTemplate, AfterValidator(_dated_folder)]
FolderTemplate = Annotated[_PlaceTemplate, AfterValidator(_template)]
State = Annotated[Text, AfterValidator(_state)]
