"""TOML that people write, turned into structs, with errors that name the file and the key."""

import difflib
import functools
import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from events.errors import BadInput

T = TypeVar("T")
_type_info: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)
_fields = functools.cache(msgspec.structs.fields)


def read_text(path: Path) -> str:
    return composed(_decoded(path))


def composed(text: str) -> str:
    """With its accents composed, however they were saved."""
    return unicodedata.normalize("NFC", text)


def _decoded(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # Accents stay as they are, for paths. The last line ends, so that an error on it has its number.
        return tomllib.loads(_decoded(path) + "\n")
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


def convert(table: dict[str, Any], shape: type[T], where: object) -> T:
    return msgspec.convert(_fit(table, _type_info(shape), "", where), shape, strict=False)


def _fit(value: Any, kind: inspect.Type, key: str, where: object) -> Any:
    """Check the keys of a table, or of each table in a list, and then its values."""
    kinds = [_bare(option) for option in getattr(_bare(kind), "types", (kind,))]
    for option in kinds:
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            return _fit_table(value, option, f"{key}." if key else "", where)
        if isinstance(option, inspect.VarTupleType) and isinstance(value, list | tuple):
            return [_fit(item, option.item_type, key, where) for item in value]
        if isinstance(option, inspect.LiteralType) and str(value).lower() in option.values:
            return str(value).lower()
    if type(value) in (int, float) and isinstance(kinds[0], inspect.StrType):
        return str(value)
    if isinstance(value, str) and isinstance(kinds[0], inspect.VarTupleType):
        return [value]
    return value


def _fit_table(table: dict[str, Any], kind: inspect.StructType, prefix: str, where: object) -> dict[str, Any]:
    fields = {field.name: field for field in kind.fields}
    annotations = {field.name: field.type for field in _fields(kind.cls)}
    fitted = {}
    for name, value in table.items():
        if name not in fields:
            raise BadInput(f"{where}: `{prefix}{name}` is not a known key. {_suggestion(name, kind)}")
        fitted[name] = _fit(value, fields[name].type, prefix + name, where)
        try:
            msgspec.convert(fitted[name], annotations[name], strict=False)
        except msgspec.ValidationError as error:
            wanted = _wanted(fields[name].type) or re.sub(r" - at `\$.*| \| null", "", str(error))
            raise BadInput(f"{where}: `{prefix}{name}` cannot be {value!r}. {wanted}.") from None
    for name, field in fields.items():
        if field.required and name not in table:
            raise BadInput(f"{where}: `{prefix}{name}` is missing. Add it.")
    return fitted


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def _wanted(kind: inspect.Type) -> str:
    for option in getattr(kind, "types", (kind,)):
        if isinstance(option, inspect.LiteralType):
            return f"Use one of: {', '.join(map(str, option.values))}"
        if isinstance(option, inspect.Metadata) and option.extra_json_schema:
            return f"Write it like {' or '.join(option.extra_json_schema['examples'])}"
    return ""


def _suggestion(name: str, kind: inspect.StructType) -> str:
    own = [field.name for field in kind.fields]
    nested = {
        inner.name: f"{field.name}.{inner.name}"
        for field in reversed(kind.fields)
        for option in getattr(field.type, "types", (field.type,))
        if isinstance(option, inspect.StructType)
        for inner in option.fields
    }
    spelled = nested | dict(zip(own, own, strict=True))
    near = difflib.get_close_matches(name.lower(), spelled, 1)
    return f"Did you mean `{spelled[near[0]]}`?" if near else f"The keys here are: {', '.join(own)}."
