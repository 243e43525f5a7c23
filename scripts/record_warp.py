"""Write the warp in focus to a file that tests/warps.py replays with no debugger. For builds without variables.

cuda-gdb -batch -ex 'source plugin/plugin.py' -ex 'target cudacore DUMP' -ex 'directory SOURCES' \\
    -ex 'python OUT = "NAME.json.xz"' -ex 'source scripts/record_warp.py'
"""

import contextlib
import json
import lzma
import re
from pathlib import Path

from cudagdb_helpers.debugger.gdb_api import focus
from cudagdb_helpers.debugger.read import warp_snapshot
from cudagdb_helpers.debugger.session import session
from cudagdb_helpers.diagnosis.explain import from_warp
from cudagdb_helpers.diagnosis.explain.examine_warp import examine
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.model.reports import Report


def readable(read, keys):
    found = {}
    for key in keys:
        with contextlib.suppress(UnavailableError):
            found[key] = read(key)
    return found


def memory_used(taken):
    """The bytes that a diagnosis reads, and the addresses that it finds mapped."""
    seen, mapped, is_mapped = {}, set(), taken.memory.readable

    def noting(read):
        def noted(address, size, space):
            data = read(address, size, space)
            seen.update(enumerate(data, address))
            return data

        return noted

    for lane in taken.lanes:
        lane.read = noting(lane.read)
    taken.memory.readable = lambda address: is_mapped(address) and not mapped.add(address)
    from_warp.diagnose(examine(taken, session.sources(), None, Report()), Report())
    return seen, sorted(mapped)


def record(taken):
    listing = [str(instruction) for instruction in taken.code.flow.listing]
    numbered = re.findall(r"\b(U?[RP])(\d+)", " ".join(listing))
    names = sorted({f"{kind}{int(number) + n}" for kind, number in numbered for n in range(1 + 3 * ("R" in kind))})
    last = max(parameter.address + parameter.size for parameter in taken.parameters)
    lanes = [[one.number, one.thread, one.state, one.pc, readable(one.register, names)] for one in taken.lanes]
    memory, mapped = memory_used(taken)
    plain = ("grid", "block_size", "frames", "pc", "exception", "shared_size", "instrumented", "in_patch")
    return {
        "snapshot": {name: getattr(taken, name) for name in plain},
        "block": taken.focus.block,
        "focus": taken.focus.number,
        "lanes": lanes,
        "constants": readable(taken.focus.constant, range(0, last, 4)),
        "memory": memory,
        "mapped": mapped,
        "cubin": taken.code.cubin.image.hex(),
        "listing": listing,
    }


with focus.kept():
    recorded = record(warp_snapshot.take(session.process))
Path(globals()["OUT"]).write_bytes(lzma.compress(json.dumps(recorded).encode()))
