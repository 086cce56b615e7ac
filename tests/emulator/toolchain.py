"""Builds shared libraries with the host compiler, cached on disk by content."""

import fcntl
import functools
import hashlib
import os
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tests.emulator.errors import CompileError

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("EMULATOR_CACHE", HERE.parents[1] / ".emulator_cache"))
COMPILER = os.environ.get("EMULATOR_CXX", "g++")

_FLAGS = [
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-plt"),
    *("-fno-strict-aliasing", "-fno-stack-protector", "-fno-exceptions", "-fno-rtti"),
    # The device has fused multiply-adds and half conversions, so the host needs them too.
    *(["-march=x86-64-v3", "-fcf-protection=none"] if platform.machine() == "x86_64" else []),
]


@functools.cache
def _fingerprint() -> str:
    version = subprocess.run([COMPILER, "--version"], capture_output=True, text=True, check=True)
    sources = sorted([*HERE.glob("device/*.h"), *HERE.glob("native/*")])
    return "".join([version.stdout, platform.machine(), *(path.read_text() for path in sources)])


def build(name: str, source: str, flags: Sequence[str], link: Sequence[str] = ()) -> Path:
    """The library for `source`. Of several processes that ask at once, one compiles."""
    inputs = (_fingerprint(), source, _FLAGS, flags, link)
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    library = CACHE / f"{name}-{digest[:20]}.so"
    if library.exists():
        return library
    CACHE.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            # Two steps, because -fsanitize would make a single one link the real sanitizer.
            unit, partial = library.with_suffix(".o"), library.with_suffix(".partial")
            _run(name, [*flags, f"-I{HERE}", "-xc++", "-c", "-", "-o", unit.name], source)
            _run(name, [unit.name, *link, f"-Wl,-soname,{library.name}", "-o", partial.name])
            unit.unlink()
            partial.replace(library)
    return library


def _run(name: str, flags: Sequence[str], source: str = "") -> None:
    command = [COMPILER, *_FLAGS, *flags]
    done = subprocess.run(command, input=source, capture_output=True, text=True, cwd=CACHE)
    if done.returncode:
        raise CompileError(f"{name} does not compile:\n{done.stderr[:6000]}")
