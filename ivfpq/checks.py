"""Checks of scalar arguments. A message gives the value, the rule and the fix."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

Choice = TypeVar("Choice")
INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def integer(name: str, value: Any, low: int, high: int = INT64_MAX) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} is {value!r}; it must be an integer.")
        value = operator.index(value)
    if not low <= value <= high:
        rule = f"at least {low:,}" if value < low else f"at most {high:,}"
        raise ValueError(f"{name} is {value:,}; it must be {rule}.")
    return value


def real(name: str, value: Any) -> float:
    # float and int come first, since the abstract check is slow beside a single search.
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} is {value!r}; it must be a number.")
    if value != value:
        raise ValueError(f"{name} is NaN; it must be a number.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[Choice]) -> Choice:
    if (value is None or isinstance(value, (str, numbers.Integral))) and value in choices:
        return choices[choices.index(value)]
    raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(repr, choices))}.")


def checked_recall(value: Any) -> float:
    if not 0 < real("recall", value) <= 1:
        raise ValueError(f"recall is {value}; it must be above 0 and at most 1, such as 0.95.")
    return float(value)
