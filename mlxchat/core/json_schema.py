"""Reads the JSON Schema that `--schema` gives, and validates values against a schema."""

import json
import os
from typing import TYPE_CHECKING, Any

import msgspec

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.paths import expand_user
from mlxchat.utils.files import read_text

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_SCHEMA_BYTES = 2**20
# Templates, validators and the grammar compiler all recurse; the last stops at 128 levels.
MAX_JSON_DEPTH = 100


def is_inline_schema(source: str) -> bool:
    """A file whose name starts with a brace is still a file."""
    return source.lstrip().startswith("{") and not os.path.lexists(source)


def read_json_schema(source: str) -> dict[str, Any]:
    """`source` is the schema's JSON text, or the path of its file."""
    is_inline = is_inline_schema(source)
    text = source if is_inline else read_text(expand_user(source), MAX_SCHEMA_BYTES)
    name = "The schema" if is_inline else source
    try:
        schema: dict[str, Any] = msgspec.json.decode(text)  # json.loads would take NaN and 1e999
    except (ValueError, RecursionError) as error:
        message = f"{name} is not valid JSON: {_describe_syntax_error(text) or error}."
        raise UserError(message, ErrorCode.INVALID_REQUEST) from error
    if cause := find_schema_error(schema):
        raise UserError(f"{name} is not a JSON Schema: {cause}.", ErrorCode.INVALID_REQUEST)
    return schema


def _describe_syntax_error(text: str) -> str | None:
    """The standard library names the line and the column, where msgspec names a byte offset."""
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def find_depth_error(value: Any) -> str | None:
    """Why a JSON value is nested too deeply, or None if it is not."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return None
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels"


def find_schema_error(schema: Any) -> str | None:
    """Why `schema` is not a JSON Schema, or None if it is one."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        return 'it must be an object, such as {"type": "object"}'
    if cause := find_depth_error(schema):
        return cause
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except RecursionError:
        return "it is nested too deeply"
    except SchemaError as error:
        location = f"at {error.json_path}, " if error.path else ""
        return f"{location}{error.message[:200]}"
    return None


def find_violation(value: Any, schema: dict[str, Any]) -> "ValidationError | None":
    """The most relevant way in which `value` is invalid. Raises ValueError for a faulty schema."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator_type = validator_for(schema, default=Draft202012Validator)
    try:
        validator_type.check_schema(schema)
        # With the default registry, jsonschema would fetch any URL that a $ref names.
        validator = validator_type(schema, registry=Registry())
        violation: ValidationError | None = best_match(validator.iter_errors(value))
    except (SchemaError, Unresolvable, RecursionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from error
    return violation


def validate_answer(answer: str, schema: dict[str, Any]) -> None:
    """Raises UserError unless `answer` is one JSON value that is valid under `schema`."""
    try:
        value = msgspec.json.decode(answer)  # unlike json.loads, it rejects NaN and Infinity
    except (ValueError, RecursionError) as error:
        raise UserError(f"The answer does not fit --schema: {error}. Ask again.") from error
    try:
        violation = find_violation(value, schema)
    except ValueError as error:
        raise UserError(f"The answer cannot be checked against --schema: {error}") from error
    if violation:
        cause = f"at {violation.json_path}, {violation.message}"[:300]
        raise UserError(f"The answer does not fit --schema: {cause}. Ask again.")
