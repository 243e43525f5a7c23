"""Parses the driver's Xid lines in the kernel's log."""

from __future__ import annotations

import re

from ..model.remarks import Xid

_LINE = re.compile(r"(S?)Xid \(([^()]{1,40})\): (\d{1,5}),(.*)")
_PROCESS = re.compile(r"pid=(\d{1,9}), name=([^,]{1,40})")
_EARLIER = re.compile(r"caused by previous Xid (\d{1,4})")
_WARP_EXCEPTION = re.compile(r"Warp Exception on \([^()]{0,60}\): ([\w -]{1,60})")
_ADDRESS = re.compile(r"faulted @ (0x[0-9a-f_]{1,20})")
_DIRECTION = re.compile(r"ACCESS_TYPE_(?:VIRT_)?(READ|WRITE|ATOMIC)")


def recognise(text: str) -> Xid | None:
    match = _LINE.search(text)
    if match is None:
        return None
    switch, gpu, code, rest = match.groups()
    patterns = _EARLIER, _WARP_EXCEPTION, _ADDRESS, _DIRECTION, _PROCESS
    earlier, exception, address, direction, process = (pattern.search(rest) for pattern in patterns)
    return Xid(
        int(code),
        gpu,
        is_switch=bool(switch),
        cause=int(earlier[1]) if earlier and not switch else None,
        exception=exception[1].strip() if exception else None,
        address=address[1].replace("_", "") if address else None,
        direction=direction[1].lower() if direction else None,
        process=(process[2], int(process[1])) if process else None,
    )
