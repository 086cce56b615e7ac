"""Describes whichever CuPy is importable. As a script, it answers for the names on its input."""

import inspect
import json
import pkgutil
import re
import sys


def parameters(path: str) -> list[str] | None:
    """A callable's parameter names, with `*` where position stops counting; None if unknown."""
    thing = pkgutil.resolve_name(path)
    if not callable(thing):
        return None
    name = path.rsplit(".", 1)[-1]
    for candidate in (thing, getattr(thing, "__init__", None)):
        try:
            names = _from_signature(inspect.signature(candidate))
        except (TypeError, ValueError):
            names = None
        if names is not None and names[:1] != ["*"]:
            return names
    # Cython keeps signatures in docstrings, with C types before the names.
    if match := re.match(rf"\s*(?:\w+\.)?(?:{name}|__init__)\((.*)\)", thing.__doc__ or ""):
        text = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", match[1])
        words = [re.split("[=:]", part)[0].split() for part in text.split(",")]
        names = [word[-1] for word in words if word and word[-1] != "self"]
        if "**kwargs" in names:
            documented = re.findall(r"(?m)^\s+(\w+) \(.*\):", thing.__doc__)
            names = [*names[:-1], "*", *(name for name in documented if name not in names)]
        return names
    return _from_signature(inspect.signature(thing)) if inspect.isfunction(thing) else None


def _from_signature(signature: inspect.Signature) -> list[str]:
    names = []
    for parameter in signature.parameters.values():
        if parameter.kind >= parameter.VAR_POSITIONAL and "*" not in names:
            names.append("*")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            names.append(parameter.name)
    return [name for name in names if name != "self"]


if __name__ == "__main__":
    answers = {}
    for path in json.load(sys.stdin):
        try:
            answers[path] = parameters(path)
        except AttributeError:
            continue
    json.dump(answers, sys.stdout)
