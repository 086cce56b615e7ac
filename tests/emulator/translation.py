"""Rewrites the two CUDA constructs that no macro can express. Line numbers are kept."""

import itertools
import re

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ALIGNMENT = r"(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)"
_SHARED = re.compile(
    rf"((?:(?:\b(?:extern|static|volatile|__device__)\b|{_ALIGNMENT})\s*)*)"
    r"\b__shared__\b((?:[^;{]|\{(?:[^{}]|\{[^{}]*\})*\})*);"
)
_BOUNDS = re.compile(r"\b__launch_bounds__\s*\(")
_INNERMOST = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}")


def translate(code: str, kernel: str) -> str:
    code = _COMMENT_OR_STRING.sub(_blank_comment, code)
    numbers = itertools.count()
    code = _SHARED.sub(lambda match: _declare_shared(match, next(numbers)), code)
    return f'#line 1 "kernel.cu"\n{_export_bounds(code, kernel)}\nEMU_EXPORT({kernel})\n'


def _blank_comment(match: re.Match) -> str:
    text = match[0]
    return text if text.startswith('"') else " " + "\n" * text.count("\n")


def _declare_shared(match: re.Match, number: int) -> str:
    """`__shared__ T x[N];` becomes a reference into memory that the runtime lays out."""
    text = f"{match[1]} {match[2]}"
    alignments = " ".join(re.findall(_ALIGNMENT, text))
    declaration = re.sub(rf"{_ALIGNMENT}|\b(?:extern|static|__device__)\b", "", text)
    holder = f"emu_shared_{number}"
    if re.search(r"\bextern\b", text):
        [name] = _declared_names(declaration)
        alias = re.sub(rf"\b{name}\s*\[\s*\]", holder, declaration)
        return f"typedef {alias}; {holder}* const {name} = ({holder}*)emu_dynamic_shared();"
    lines = "\n" * text.count("\n")
    parts = [f"struct {holder} {{ {alignments} {declaration} ; }};".replace("\n", " ")]
    for name in _declared_names(declaration):
        # A struct of its own sets each name apart from the others in its declaration.
        own = f"{holder}_{name}"
        parts.append(f"struct {own} {{ {alignments} decltype({holder}::{name}) value; }};")
        parts.append(f'auto& {name} = emu::shared<{own}>("{name}")->value;')
    return " ".join(parts) + lines


def _declared_names(declaration: str) -> list[str]:
    for brackets in (_INNERMOST, re.compile(r"<[^<>]*>")):
        while brackets.search(declaration):
            declaration = brackets.sub(" ", declaration)
    return [re.findall(r"\w+", part)[-1] for part in declaration.split(",")]


def _export_bounds(code: str, kernel: str) -> str:
    """Drop every `__launch_bounds__`, and export the kernel's own at the end of the source."""
    export = ""
    while match := _BOUNDS.search(code):
        end, depth = match.end(), 1
        while depth:
            depth += {"(": 1, ")": -1}.get(code[end], 0)
            end += 1
        bounds = code[match.end() : end - 1]
        before, after = code[: match.start()], "\n" * bounds.count("\n") + code[end:]
        if re.match(rf"[\w\s]*\b{kernel}\s*\(", after):
            export = f"\nEMU_API const int emu_max_threads = emu::first({bounds});"
        code = before + after
    return code + export
