"""Makes the folder for a watched job's evidence. Every rank may have a watcher, so each gets its own inside it."""

import socket
import tempfile
import time
from pathlib import Path

from ...model.errors import InputError
from ...recorder.watched_folder import PREFIX


def own_folder(chosen: str | None) -> Path:
    """Make a watcher's folder, in the chosen one or else in a new one. The current folder may be read-only."""
    name = time.strftime("cudafault-%Y%m%d-%H%M%S")
    try:
        return new_folder_in(Path(chosen or name).absolute())
    except OSError as error:
        if chosen:
            raise InputError(f"{chosen}: can't be used for evidence: {error.strerror}") from None
    return new_folder_in(Path(tempfile.mkdtemp(prefix=f"{name}-")))


def new_folder_in(out: Path) -> Path:
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{PREFIX}{socket.gethostname()}-", dir=out))
