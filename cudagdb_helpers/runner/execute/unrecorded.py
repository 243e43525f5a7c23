"""Find the processes of a run that have loaded the CUDA driver out of the recorder's reach.

The recorder follows a child through `exec` and `posix_spawn`, and one that can't write its journal leaves an empty
file. That leaves a child that was started in another way with an environment of its own, and one that can't
reach the folder.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ...model.errors import tolerated
from ...recorder.folder import journals_in
from ...recorder.library import NAME


def unrecorded_among(family: set[int], journals: Path) -> Iterator[int]:
    recorded = {path.name.partition("-")[0] for path in journals_in(journals)}
    for pid in (pid for pid in family if str(pid) not in recorded):
        with tolerated(OSError):
            mapped = Path(f"/proc/{pid}/maps").read_bytes()
            can_write = os.stat(f"/proc/{pid}").st_uid == os.geteuid() and os.path.isdir(f"/proc/{pid}/root{journals}")
            is_reached = NAME.encode() in mapped and can_write
            if b"/libcuda.so" in mapped and not is_reached and os.path.exists(f"/proc/{pid}/exe"):
                yield pid
