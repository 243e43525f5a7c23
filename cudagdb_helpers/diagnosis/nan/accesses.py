"""Finds the lines at which a kernel reads or writes through one of its parameters, and what can skip its stores."""

from __future__ import annotations

import re
from typing import Iterator

from ...binary.cubin import Cubin
from ...model.context import Skip
from ...model.events import Launch
from ...model.reports import Allocation, Frame
from ...sass.floats import is_routine
from ...sass.flow import ENTRY, Flow
from ...sass.instruction import SIZE, Instruction
from ...sass.listing import disassemble_section
from ...source.locate import Sources
from ...source.python import triton_calls
from ...source.python.reader import PythonSource
from ...source.tree import Node, Signature, Source
from ..location.device_frames import user_depth

_TOKEN = re.compile(r"c\[0x0]\[(0x[0-9a-f]+)]|\b(U?R\d+)")
_MAX_SKIPS, _MAX_FOLLOWED = 3, 400


def frames_through_routine(cubin: Cubin, section: int, offset: int) -> list[Frame]:
    """Return an instruction's frames. A compiler's routine has no lines of its own, so it takes its only call's."""
    function = cubin.function_at(section, offset)
    if function is None or not is_routine(function.name):
        return cubin.frames_at(section, offset)
    listing = disassemble_section(cubin, section)
    calls = (op.offset for op in listing if op.opcode == "CALL" and op.target == function.start)
    places = {tuple(cubin.frames_at(section, call)) for call in calls}
    return list(places.pop()) if len(places) == 1 else []


def parameter_for(cubin: Cubin, launch: Launch, pointer: int, sources: Sources) -> str | None:
    """Return the name of the CUDA C++ kernel's parameter that was given this pointer."""
    numbers = [
        number for number, (at, size) in enumerate(launch.layout) if size == 8 and launch.words.get(at) == pointer
    ]
    for kernel in (function for function in cubin.functions if function.name == launch.kernel and numbers):
        for offset in range(kernel.start, kernel.start + min(kernel.size, _MAX_FOLLOWED), SIZE):
            frame = cubin.frames_at(kernel.section, offset)[-1]
            source = sources.get(frame.file, line=frame.line)
            if source is None or source.python or source.changed:
                continue
            for node in source.expressions(frame.line or 0)[:1]:
                signature = source.function(node.start)
                if isinstance(signature, Signature) and len(signature.parameters) == len(launch.layout):
                    return signature.parameters[numbers[0]].name
    return None


def _constants_behind(flow: Flow, op: Instruction, registers: list[str]) -> set[int]:
    """Return the words of constant bank 0 that the registers are computed from, other than through memory."""
    constants, pending = set(), [(op.offset, register) for register in registers]
    for offset, register in pending:
        for writer in (flow.at(at) for at in flow.definitions(offset, register) - {ENTRY} if not flow.at(at).accesses):
            for constant, name in _TOKEN.findall(" ".join(writer.operands[1:])):
                constants.update([int(constant, 16)] if constant else [])
                if name and (writer.offset, name) not in pending and len(pending) < _MAX_FOLLOWED:
                    pending.append((writer.offset, name))
    return constants


def places_using(cubin: Cubin, launch: Launch, buffer: Allocation, writes: bool) -> list[tuple[Frame, ...]]:
    """Return the frames of each line on which the launch's kernel reads the buffer, or else writes it."""
    kernel = next((function for function in cubin.functions if function.name == launch.kernel), None)
    if kernel is None or not (parameters := cubin.parameters(kernel)):
        return []
    wanted = {parameters[0].address + at for at, word in launch.words.items() if buffer.holds(word)}
    flow, other = Flow(disassemble_section(cubin, kernel.section)), "read" if writes else "write"
    accesses = ((op, access) for op in flow.listing for access in op.accesses if access.space in ("global", "generic"))
    using = (
        op for op, each in accesses if each.direction != other and wanted & _constants_behind(flow, op, each.registers)
    )
    return list(dict.fromkeys(tuple(cubin.frames_at(kernel.section, op.offset)) for op in using))


def skips_of(cubin: Cubin, launch: Launch, buffer: Allocation, sources: Sources) -> tuple[Skip, ...]:
    """Return the masks and conditions on the launch's stores to the buffer."""
    skips: list[Skip] = []
    for frames in places_using(cubin, launch, buffer, writes=True):
        frame = frames[user_depth(frames, sources)]
        source = sources.get(frame.file, line=frame.line)
        skips += _on_line(source, frame) if source and not source.changed else ()
    return tuple({(skip.text, skip.outcome): skip for skip in reversed(skips)}.values())[::-1][:_MAX_SKIPS]


def _on_line(source: Source, frame: Frame) -> Iterator[Skip]:
    for store in source.expressions(frame.line or 0)[:1]:
        for condition, outcome in source.route(store.start).conditions:
            is_constant = all(node.label.isupper() for node in condition.walk() if node.kind == "name")
            if not is_constant:
                yield Skip(frame._replace(line=source.line_of(condition.start)), source.show(condition), False, outcome)
        calls = (node for node in store.walk() if source.python and node.label.endswith(".store"))
        for mask in filter(None, map(triton_calls.mask_of, calls)):
            yield Skip(frame, _spelled_out(source, mask), True)


def _spelled_out(source: Source, mask: Node) -> str:
    """Return a mask with the definitions of the masks that it is made of, in place of their names."""
    if mask.kind == "axes":
        return _spelled_out(source, mask.children[0])
    if (mask.kind, mask.label) == ("binary", "&"):
        parts = (_spelled_out(source, child) for child in mask.children)
        return " & ".join(text if " & " in text and "|" not in text else f"({text})" for text in parts)
    if mask.kind == "name" and isinstance(source, PythonSource):
        definition = source.reaching_definition(mask.label, mask.start)
        return _spelled_out(source, definition) if isinstance(definition, Node) else mask.label
    return source.show(mask)
