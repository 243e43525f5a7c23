"""Works out whether a lock is held, and on which way out of the kernel its holder can have left it so."""

from __future__ import annotations

import itertools
import re

from ...model.errors import UnavailableError, tolerated
from ...model.reports import Frame
from ...sass.arithmetic import WORD
from ...sass.flow import Flow
from ...sass.instruction import SIZE, Access, Instruction
from ...sass.values import RegisterHistory, SharedState
from ...source.locate import Sources
from ..variables.snapshot import Code
from .kernel_snapshot import user_frame
from .spin_loops import Loop, feeding_of, inputs_of, successors

_LINES_IN_A_BRANCH = 8


def is_held(registers: RegisterHistory, attempt: Instruction, value: int | None) -> bool:
    """Return whether the lock's word is what a successful attempt leaves. Any other may never have been set up."""
    with tolerated(UnavailableError):
        if value is not None and attempt.opcode != "CALL":
            operand = attempt.operands[-1]
            return value & WORD == (0 if operand == "RZ" else registers.value(attempt.offset, operand))
    return False


def leaks(code: Code, loop: Loop, sources: Sources) -> tuple[Frame, ...]:
    """Return the lines at which a thread can leave the kernel after a lock's loop, without writing to its buffer."""
    flow = code.flow
    own = _parameters(flow, loop.poll, loop.poll.accesses[0]) if loop.poll and loop.poll.accesses else set()
    writes = ((op, access) for op in flow.listing for access in op.accesses if access.direction != "read")
    releases = {op.offset for op, access in writes if op is not loop.poll and own & _parameters(flow, op, access)}
    queue = list({after for at in loop.body for after in successors(flow.at(at))} - loop.body) if releases else []
    for at in queue:
        onward = () if at in releases else successors(flow.at(at))
        queue += [after for after in onward if after not in queue and after not in loop.body]
    skipping = [_decided_by(flow, op) for op in flow.listing if _skips(op, loop)]
    exits = (op for op in map(flow.at, sorted(queue)) if op.opcode == "EXIT" and _decided_by(flow, op) not in skipping)
    frames = (user_frame(code, op.offset) for op in exits if not _leaves_it_to_another(flow, op, releases))
    return tuple(dict.fromkeys(_at_return(frame, sources) for frame in frames if frame.line))


class _AnyLaunch(SharedState):
    """Gives 0 for every parameter, which is enough to learn which of them an address is built on."""

    def constant(self, address: int) -> int:
        return 0


def _parameters(flow: Flow, op: Instruction, access: Access) -> set[int]:
    bases = RegisterHistory(flow, _AnyLaunch(None), None).base_pointers(op, access)
    return {base.parameter for base in bases if base.parameter is not None}


def _leaves_it_to_another(flow: Flow, exit: Instruction, releases: set[int]) -> bool:
    """Return whether an exit only chooses, by their numbers, which of a block's threads goes on to release the lock."""
    onward = (op for op in flow.listing if op.offset > exit.offset and (op.accesses or op.opcode in ("EXIT", "BRA")))
    if not exit.predicate or next(onward, exit).offset not in releases:
        return False
    return not any(op.accesses or "SR_CTAID" in str(op) for op in _feeding(flow, exit))


def _feeding(flow: Flow, last: Instruction) -> list[Instruction]:
    anywhere = range(len(flow.listing) * SIZE)
    return [last, *map(flow.at, feeding_of(flow, anywhere, [(last.offset, inputs_of(last))]))]


def _skips(op: Instruction, loop: Loop) -> bool:
    """Return whether a branch takes some threads past the lock. An exit on the same condition is for those."""
    return op.opcode == "BRA" and op.falls_through and op.offset < min(loop.body) <= max(loop.body) < (op.target or 0)


def _decided_by(flow: Flow, branch: Instruction) -> set[object]:
    """Return the thread's numbers, the parameters and the loads that a branch's condition is made from."""
    feeding = _feeding(flow, branch)
    operands = (operand for op in feeding for operand in op.operands)
    return {*(op.offset for op in feeding if op.accesses), *(x for x in operands if x.startswith(("SR_", "c[")))}


def _at_return(frame: Frame, sources: Sources) -> Frame:
    """Move from a condition, to which the compiler gives its exit, to the `return` under it."""
    source, line = sources.get(frame.file, line=frame.line), frame.line or 1
    if source is None or source.changed:
        return frame
    own, *below = source.lines[line - 1 : line + _LINES_IN_A_BRANCH]
    inner = itertools.takewhile(lambda text: _indent(text) > _indent(own), below)
    returns = (line + n for n, text in enumerate((own, *inner)) if re.search(r"\breturn\b", text))
    return frame._replace(line=next(returns, line))


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
