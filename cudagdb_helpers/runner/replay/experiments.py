"""Runs a captured launch many times in one process, each time on fresh memory, and counts the NaNs that it leaves."""

import contextlib
import math
import struct
import subprocess
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...capture import script
from ...capture.replay import Replay
from ...model.captures import PAGE, SCRATCH
from ...model.errors import UnavailableError
from ...model.reports import Allocation
from ...model.sightings import Format, Oddity
from ...recorder.library import SCAN_CODE
from ...toolchain import processes

#: Scratch memory starts with the table of a healing kernel, and then has the log.
TABLE = SCRATCH
_LOG, _SCRATCH_BYTES = TABLE + PAGE, 3 * PAGE
_BATCH, _ROW_BYTES, _CELL = struct.Struct("<Q8x2Q2I744x"), 64, struct.Struct("<4xIQ")  # as in native/scan.h
_THREADS, _BYTES_PER_BLOCK, _MAX_BLOCKS = 256, 16384, 1024
_SECONDS = 60


class Buffer(NamedTuple):
    block: Allocation
    format: Format


class Healed(NamedTuple):
    """Names the elements that get an ordinary value before a trial."""

    buffer: Buffer
    oddity: Oddity


class Tally(NamedTuple):
    number: int
    first: int  #: its address


class Experiments(contextlib.ExitStack):
    """Drives a replayer through its standard input. Each method raises UnavailableError once that has ended."""

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._launch, self._rows, self._modules, self._has_timed_out = replay.capture.launch, 0, 0, False
        self._folder = self.enter_context(replay.workspace())
        (self._folder / SCAN_CODE.name).symlink_to(SCAN_CODE)
        scratch = script.scratch_lines(Allocation(TABLE, _SCRATCH_BYTES))
        lines = ["keep", *scratch, f"module {SCAN_CODE.name}", f"module {self._launch.module}"]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        program = replay.listener(self._folder, self._launch, lines)
        self._process = processes.start([str(program)], pass_fds=replay.descriptors, **streams)
        self.callback(self._end)
        deadline = threading.Timer(_SECONDS, self._time_out)
        deadline.start()
        self.callback(deadline.cancel)

    def _time_out(self) -> None:
        self._has_timed_out = True
        self._process.kill()

    def _end(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError, ValueError):
            self._process.communicate()

    def _ask(self, lines: Iterable[str], block: Allocation) -> bytes:
        """Have the replayer follow the lines, and return some memory as they leave it."""
        assert self._process.stdin and self._process.stderr
        with contextlib.suppress(OSError):
            self._process.stdin.write("\n".join([*lines, f"read {block.start} {block.size}\n"]).encode())
            self._process.stdin.flush()
        said = b""
        for line in self._process.stderr:
            if line.startswith(b"memory: "):
                return bytes.fromhex(line.partition(b" ")[2].decode())
            said = line if line.startswith(b"replay: ") else said
        ending = said.partition(b" ")[2].decode(errors="replace").strip() or "the replayer has died"
        raise UnavailableError(f"its replays had not ended after {_SECONDS} s" if self._has_timed_out else ending)

    def read(self, block: Allocation) -> bytes:
        """Return some memory as the launch finds it."""
        return self._ask(["restore"], block)

    def is_infinite(self, address: int, format: Format) -> bool:
        """Run the launch, and return whether it leaves an infinity at an address."""
        data = self._ask(["restore", *script.launch_lines(self._launch)], Allocation(address, format.width))
        return math.isinf(format.value_of(int.from_bytes(data, "little")))

    def load(self, image: bytes) -> None:
        """Take the kernel from this module from now on."""
        self._modules += 1
        (self._folder / f"patched{self._modules}.cubin").write_bytes(image)
        self._ask([f"module patched{self._modules}.cubin"], Allocation(TABLE, 1))

    def nans_in(self, output: Buffer, healed: Sequence[Healed] = (), table: bytes = b"") -> Tally:
        """Run the launch, and return the NaNs that a buffer then has."""
        lines = ["restore", *([f"write {TABLE} 0x{table.hex()}"] if table else [])]
        for (block, format), oddity in (each for each in healed if each.buffer.block.size):
            lines.append(_launch_line("cudafault_heal", block, struct.pack("<2Q2I", *block, format, oddity)))
        batch = _BATCH.pack(_LOG, output.block.start, 0, output.block.size, output.format)
        lines += [*script.launch_lines(self._launch), _launch_line("cudafault_scan", output.block, batch)]
        self._rows += 1
        return Tally(*_CELL.unpack(self._ask(lines, Allocation(_LOG + (self._rows - 1) * _ROW_BYTES, _CELL.size))))


def _launch_line(kernel: str, block: Allocation, arguments: bytes) -> str:
    blocks = min(block.size // _BYTES_PER_BLOCK + 1, _MAX_BLOCKS)
    return f"launch {kernel} {blocks} 1 1 {_THREADS} 1 1 0 0x{arguments.hex()}"
