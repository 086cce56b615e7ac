"""Optional libraries."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, which is not installed. "
            f'In the ivfpq checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
