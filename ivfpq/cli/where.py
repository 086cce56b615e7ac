"""`--where`: a condition in SQL's or Python's spelling, parsed into `ivfpq.col` expressions.

either := both (("or" | "|") both)*
both   := one (("and" | "&") one)*
one    := ("not" | "~") one | "(" either ")" | test
test   := operand (comparison operand)+ | name ["not"] "in" values
        | name ["not"] "between" value "and" value | name "is" ["not"] "null" | name
"""

import operator
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import ivfpq
from ivfpq.io.vectors.records import listed, quoted

MAX_LENGTH = 100_000  # characters
MAX_DEPTH = 32  # of parentheses and negations
MAX_TESTS = 1_000

_TOKEN = re.compile(
    r"""(?P<number>[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?(?![\w.]))
      | (?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
      | (?P<name>`(?:[^`]|``)*+`|[^\W\d]\w*+)
      | (?P<sign>[<>=!]=|<>|&&|\|\||[<>=()\[\],&|~!])""",
    re.X,
)
_SPACE = re.compile(r"\s*")
_SYNONYMS = {"&": "and", "&&": "and", "|": "or", "||": "or", "~": "not", "!": "not"}
_SYNONYMS |= {"=": "==", "<>": "!=", "none": "null"}
_KEYWORDS = ("and", "or", "not", "in", "is", "between", "null", "none")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_VALUE = "a value: a number, true, false, or text in quotes"


class _Token(NamedTuple):
    kind: str  # "name", "value", "end", or the keyword or sign itself
    value: Any
    at: int


def parse(text: str, names: Collection[str]) -> Any:
    """The expression that `text` spells, over attributes with these `names`."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"--where has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    parser = _Parser(text, names)
    expression = parser.either(0)
    parser.expect("end", "'and', 'or' or the end")
    return expression


def attribute(name: str, names: Collection[str], flag: str) -> str:
    """An attribute's own spelling. Letter case matters only where it tells two apart."""
    matches = [name] if name in names else [n for n in names if n.casefold() == name.casefold()]
    if len(matches) == 1:
        return matches[0]
    has = f"It has {listed(list(names))}." if names else "It has none; see build --attrs."
    raise ValueError(f"{flag} names {quoted(name)}, which is not an attribute of the index. {has}")


def _tokens(text: str) -> list[_Token]:
    tokens, at = [], 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        match = _TOKEN.match(text, at)
        if match is None:
            fault = "a quote is not closed" if text[at] in "'\"`" else "this cannot be read"
            raise _mistake(text, at, f"{fault}. Text goes in quotes, as in lang == 'de'")
        word = match[0]
        if match.lastgroup == "number":
            if len(word) > 100:
                raise _mistake(text, at, "a number has at most 100 characters")
            tokens.append(
                _Token("value", (int if word.lstrip("+-").isdigit() else float)(word), at)
            )
        elif word[0] in "'\"`":
            inner = word[1:-1].replace(2 * word[0], word[0])
            tokens.append(_Token("name" if word[0] == "`" else "value", inner, at))
        elif word.lower() in ("true", "false"):
            tokens.append(_Token("value", word.lower() == "true", at))
        elif match.lastgroup == "sign" or word.lower() in _KEYWORDS:
            tokens.append(_Token(_SYNONYMS.get(word.lower(), word.lower()), None, at))
        else:
            tokens.append(_Token("name", word, at))
        at = match.end()
    return [*tokens, _Token("end", None, len(text))]


def _mistake(text: str, at: int, fault: str) -> ValueError:
    place = f"character {at + 1} ({quoted(text[at:])})" if at < len(text) else "its end"
    return ValueError(f"--where, at {place}: {fault}.")


def _joined(join: Callable[[Any, Any], Any], parts: list[Any]) -> Any:
    """A balanced tree, so that a long chain is not a deep one."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return join(_joined(join, parts[:half]), _joined(join, parts[half:]))


class _Parser:
    def __init__(self, text: str, names: Collection[str]) -> None:
        self.text, self.names = text, names
        self.ahead = _tokens(text)[::-1]
        self.tests = 0

    def take(self, *kinds: str) -> _Token | None:
        return self.ahead.pop() if self.ahead[-1].kind in kinds else None

    def expect(self, kind: str, described: str) -> _Token:
        if token := self.take(kind):
            return token
        if self.ahead[-1].kind == "null":
            raise self.mistake("nothing equals null. Write 'name is null' or 'name is not null'")
        raise self.mistake(f"expected {described}")

    def mistake(self, fault: str, token: _Token | None = None) -> ValueError:
        return _mistake(self.text, (token or self.ahead[-1]).at, fault)

    def either(self, depth: int) -> Any:
        parts = [self.both(depth)]
        while self.take("or"):
            parts.append(self.both(depth))
        return _joined(operator.or_, parts)

    def both(self, depth: int) -> Any:
        parts = [self.one(depth)]
        while self.take("and"):
            parts.append(self.one(depth))
        return _joined(operator.and_, parts)

    def one(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self.mistake(f"parentheses and 'not' nest at most {MAX_DEPTH} deep")
        if self.take("not"):
            return ~self.one(depth + 1)
        if self.take("("):
            inner = self.either(depth + 1)
            self.expect(")", "'and', 'or' or ')'")
            return inner
        first = self.take("value") or self.expect("name", "an attribute's name")
        if first.kind == "value" or self.ahead[-1].kind in _COMPARISONS:
            return self.comparisons(first)
        return self.predicate(self.column(first))

    def column(self, token: _Token) -> Any:
        self.tests += 1
        if self.tests > MAX_TESTS:
            raise self.mistake(f"there are over {MAX_TESTS:,} tests. Use 'name in (...)'", token)
        return ivfpq.col(attribute(token.value, self.names, "--where"))

    def comparisons(self, left: _Token) -> Any:
        parts = []
        while sign := self.take(*_COMPARISONS):
            compare = _COMPARISONS[sign.kind]
            if left.kind == "name":
                column, right = self.column(left), self.expect("value", _VALUE)
                parts.append(compare(column, right.value))
            else:
                right = self.expect("name", "an attribute's name; write an odd one in `backticks`")
                parts.append(compare(left.value, self.column(right)))
            left = right
        if not parts:
            raise self.mistake("expected a comparison")
        return _joined(operator.and_, parts)

    def predicate(self, column: Any) -> Any:
        if self.take("is"):
            negated = self.take("not")
            self.expect("null", "'null'")
            return ~column.is_null() if negated else column.is_null()
        negated = self.take("not")
        if self.take("in"):
            test = column.isin(self.values())
        elif self.take("between"):
            low = self.expect("value", _VALUE).value
            self.expect("and", "'and'")
            test = (column >= low) & (column <= self.expect("value", _VALUE).value)
        elif negated:
            raise self.mistake("expected 'in' or 'between'")
        elif self.ahead[-1].kind in ("and", "or", ")", "end"):
            test = operator.eq(column, True)
        else:
            raise self.mistake("expected a comparison, 'in', 'between' or 'is null'")
        return ~test if negated else test

    def values(self) -> list[Any]:
        close = "]" if self.take("[") else self.expect("(", "a list, like ('de', 'fr')") and ")"
        values = []
        while not self.take(close):
            values.append(self.expect("value", _VALUE).value)
            if self.ahead[-1].kind != close:
                self.expect(",", f"',' or '{close}'")
        return values
