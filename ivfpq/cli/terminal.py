"""Writing to the terminal. File and column names are users' text, and must not steer it."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

# Control codes, line breaks, the marks that reorder text, and bytes of a name that is not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """`text`, with control characters and line breaks spelt out as escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    """One line on standard error."""
    print(printable(message), file=sys.stderr)


def show(facts: Mapping[str, Any], as_json: bool) -> None:
    """A command's result on standard output: one JSON object, or a name and a value a line."""
    if as_json:
        print(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        print(printable(f"{name:{width}}  {_spelt(value)}"))


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{round(value, 4):,}".removesuffix(".0")
    if isinstance(value, Mapping):
        return ", ".join(f"{name} ({_spelt(part)})" for name, part in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_spelt, value)) or "none"
    return "none" if value is None else str(value)
