"""The hardware and versions that a figure was measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

import ivfpq
from ivfpq import backends, pool
from ivfpq.backends import cuda


def describe(device: str = "cpu", packages: tuple[str, ...] = ()) -> dict[str, str]:
    """Labels and text, for the host, for `device` if it is a GPU, and for `packages`."""
    found = {
        "processor": _processor(),
        "threads": str(pool.threads()),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "ivfpq": ivfpq.__version__,
    }
    found |= {name: metadata.version(name) for name in ("numpy", "numba", *packages)}
    return found if device == "cpu" else found | cuda.describe(backends.select(device))


def line(about: dict[str, str]) -> str:
    return ", ".join(f"{label} {text}" for label, text in about.items())


def _processor() -> str:
    # On Linux, platform.processor() gives only the architecture.
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()
