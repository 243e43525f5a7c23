"""Builds warps for a diagnosis with no debugger, from a recording or in a freshly compiled kernel."""

import json
import lzma
import struct
from dataclasses import dataclass, field

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.binary.names import demangle, identifier
from cudagdb_helpers.diagnosis.variables.snapshot import Code, StackFrame, WarpSnapshot
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.model.kinds import Build, EvidenceKind, LaneState
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.sass.flow import Flow
from cudagdb_helpers.sass.instruction import SIZE, Instruction
from cudagdb_helpers.sass.listing import disassemble
from helpers.paths import DATA


@dataclass
class Launch:
    """Holds what a warp's lanes share."""

    grid: tuple
    block_size: tuple
    constants: dict
    memory: dict  #: a byte for each address


def _known(values, key):
    if key not in values:
        raise UnavailableError(f"{key} was not recorded")
    return values[key]


@dataclass
class RecordedLane:
    launch: Launch
    block: tuple
    number: int
    thread: tuple
    state: LaneState = LaneState.ACTIVE
    pc: int | None = None
    registers: dict = field(default_factory=dict)
    why_missing: None = None

    def register(self, name):
        return _known(self.registers, name)

    def special(self, name):
        points = {"TID": self.thread, "CTAID": self.block, "NTID": self.launch.block_size, "NCTAID": self.launch.grid}
        axes = {f"{family}.{axis}": n for family, point in points.items() for axis, n in zip("XYZ", point, strict=True)}
        return _known({**axes, "LANEID": self.number, "CgaCtaId": 0}, name)

    def constant(self, address):
        return _known(self.launch.constants, address)

    def read(self, address, size, space):
        return bytes(_known(self.launch.memory, at) for at in range(address, address + size))

    def variable(self, level, name):
        raise UnavailableError("no variables were recorded")


def _with_kernel(snapshot, cubin, section, listing):
    snapshot.code, snapshot.build = Code(cubin, section, Flow(listing)), Build.of(cubin.build)
    snapshot.kernel = cubin.kernels_reaching(section)[0]
    snapshot.parameters = cubin.parameters(snapshot.kernel)
    return snapshot


def replayed(name):
    saved = json.loads(lzma.decompress((DATA / "recorded" / f"{name}.json.xz").read_bytes()))
    fields, mapped = saved["snapshot"], set(saved["mapped"])
    fields.update({key: tuple(fields[key]) for key in ("grid", "block_size")})
    fields["frames"] = [StackFrame(*frame) for frame in fields["frames"]]
    by_address = ({int(at): value for at, value in saved[key].items()} for key in ("constants", "memory"))
    launch = Launch(fields["grid"], fields["block_size"], *by_address)
    lanes = [
        RecordedLane(launch, tuple(saved["block"]), number, tuple(thread), LaneState(state), pc, registers)
        for number, thread, state, pc, registers in saved["lanes"]
    ]
    memory = Memory(readable=mapped.__contains__)
    snapshot = WarpSnapshot(EvidenceKind.DUMP, lanes=lanes, focus=lanes[saved["focus"]], memory=memory, **fields)
    cubin = Cubin(bytes.fromhex(saved["cubin"]))
    listing = [Instruction.parse(n * SIZE, text) for n, text in enumerate(saved["listing"])]
    return _with_kernel(snapshot, cubin, cubin.section_at(snapshot.pc), listing)


def integers(address, values, code="i"):
    """Return the bytes of an array, by their addresses."""
    return dict(enumerate(struct.pack(f"<{len(values)}{code}", *values), address))


def _constants(parameters, arguments):
    """Return the words of constant bank 0. An argument is an integer, or the bytes of a struct."""
    words = {}
    for parameter, argument in zip(parameters, arguments, strict=True):
        data = argument if isinstance(argument, bytes) else argument.to_bytes(parameter.size, "little", signed=True)
        words.update({parameter.address + 4 * n: word for n, (word,) in enumerate(struct.iter_unpack("<I", data))})
    return words


def faulted(cubin, kernel, arguments, memory, *, data=None, opcode="LDG", nth=-1, block=0, blocks=1):
    """Return a warp of 32 threads after an exception at one of a kernel's accesses.

    It has no registers, so every address is worked out from the real machine code and the arguments.
    """
    function = next(function for function in cubin.functions if identifier(demangle(function.name)) == kernel)
    listing = disassemble(cubin.elf.data(function.section), cubin.architecture)
    offset = [instruction.offset for instruction in listing if instruction.opcode == opcode][nth]
    sizes = dict(zip(range(0, 24, 4), (32, 1, 1, blocks, 1, 1), strict=True))
    launch = Launch((blocks, 1, 1), (32, 1, 1), sizes | _constants(cubin.parameters(function), arguments), data or {})
    lanes = [RecordedLane(launch, (block, 0, 0), n, (n, 0, 0)) for n in range(32)]
    frames = [
        StackFrame(demangle(row.function or function.name), row.file.path, row.line, None, row.file.size)
        for row in cubin.lines.chain(function.section, offset)
    ] or [StackFrame(demangle(function.name), None, None)]
    snapshot = WarpSnapshot(
        EvidenceKind.DUMP, launch.grid, launch.block_size, lanes, lanes[0], frames, offset, "Warp Illegal Address"
    )
    snapshot.memory = memory
    return _with_kernel(snapshot, cubin, function.section, listing)
