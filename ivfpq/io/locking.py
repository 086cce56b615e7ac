"""Taking turns at changing an index, so that two writers at once lose no write."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, say: Callable[[str], None] | None = None) -> Iterator[None]:
    """Hold the file at `path` against other writers. Readers need no lock: a save is a rename.

    The lock is on the file itself, so it leaves nothing behind and ends with the process. Whoever
    waited for it then holds the file that was replaced, and must start again with the new one.
    """
    import fcntl

    waited = False
    while True:
        with path.open("r+b") as file:  # NFS locks only a file that is open for writing
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if say and not waited:
                    say(f"waiting for another command to finish with {path}")
                waited = True
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return


@contextmanager
def locked_if_present(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    if path.is_file():
        with locked(path, say):
            yield
    else:
        yield
