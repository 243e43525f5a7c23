"""Which access on the line an instruction is, and what pointer and index a lane brings to it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from ..errors import UnavailableError
from ..reports.model import Coords
from ..sass.instruction import WINDOW_MASK
from ..sass.values import Recovery, Root, signed
from ..source.files import Sources
from ..source.tree import Node
from .accesses import SourceAccess, find_accesses
from .scope import Scope
from .snapshot import Lane, WarpSnapshot
from .values import ARRAY, STRUCT, Value
from .wording import user_depth

_LOWEST_POINTER = 1 << 20
_HIGHEST_POINTER = 1 << 57


@dataclass
class Reading:
    """One lane at one access. What is None is unknown."""

    lane: Lane
    scope: Scope
    size: int | None = None
    space: str | None = None
    address: int | None = None
    missing: str = ""  #: why there is no address
    skipped: bool = False  #: the instruction is predicated off for this lane
    array: Node | None = None  #: what is subscripted
    subscript: Node | None = None
    base: int | None = None
    root: Root | None = None  #: the pointer that `base` was derived from, as far back as can be seen
    item_size: int | None = None
    item_name: str = ""
    index: int | None = None
    length: int | None = None  #: as declared; an allocation's is worked out later
    is_dynamic: bool = False
    inferred: list[str] = field(default_factory=list)

    @property
    def anchor(self) -> int | None:
        return self.root.value if self.root and self.root.value is not None else self.base

    def same(self, one: int, other: int) -> int:
        """one - other, within the window if the access is in one."""
        return signed(one - other, 24) if self.space in ("shared", "local") else signed(one - other, 64)


class Site:
    """The instruction that a snapshot is about, tied to its expression in the source."""

    def __init__(self, snapshot: WarpSnapshot, sources: Sources, space: str | None = None) -> None:
        self.snapshot, self.space = snapshot, space
        self.instruction, self.access = snapshot.instruction, snapshot.access(space)
        self.scope = Scope(snapshot, snapshot.focus, user_depth(snapshot.frames), sources)
        self.accesses = find_accesses(self.scope.expressions())
        self.chosen: SourceAccess | None = None
        self.candidates: list[SourceAccess] = []
        self.first_pass = False
        self.assumed_root: Root | None = None
        self.assumptions: list[str] = []  #: what holds for all lanes, but was not measured
        self.named: set[tuple[Coords, Coords]] = set()  #: threads that a tool other than memcheck found guilty

    def recovery(self, lane: Lane) -> Recovery:
        code = self.snapshot.code
        assert code
        return Recovery(code.flow, lane, code.offset(lane.pc), self.first_pass)

    def choose(self, lane: Lane, direction: str | None = None, like: int | None = None) -> None:
        """Find the access whose address is the instruction's. `like` is its address in another run."""
        self.chosen, self.scope = None, self.scope.like(lane, redo=False)
        plain = self.read(lane)
        direction = self.access.direction if self.access else direction
        pool = [one for one in self.accesses if direction is None or direction in one.directions]
        scored = []
        for scope in (self.scope, self.scope.like(redo=True)):
            scored += [(self._score(one, scope, plain, like), one, scope) for one in pool]
            if any(score >= 4 for score, _, _ in scored):
                break
        best = max((score for score, _, _ in scored), default=-1)
        winners = [(one, scope) for score, one, scope in scored if score == best and best >= 0]
        # `a[i][j]` and the `a[i]` inside it start at the same place; the whole expression is the access.
        outer = [
            (one, scope) for one, scope in winners
            if best < 4 or not any(other.base is one.node for other, _ in winners)
        ]  # fmt: skip
        self.candidates = list({self.scope.show(one.node): one for one, _ in reversed(outer)}.values())[::-1]
        if len(self.candidates) == 1 or best >= 4:
            self.chosen, self.scope = outer[0]

    def _score(self, access: SourceAccess, scope: Scope, plain: Reading, like: int | None) -> int:
        """4: its address matches. 2: its pointer does. 0: nothing is known. Below 0: it is another access."""
        base = _pointer(scope, access.base)
        place = _place(scope, access, base)
        if place and plain.address is not None:
            start, size, space = place
            gap = (
                (plain.address - start) % (WINDOW_MASK + 1)
                if space or plain.space in ("shared", "local")
                else plain.address - start
            )
            if 0 <= gap < size:
                return 4 + (not access.is_argument)
            if access.is_argument and base and plain.root and plain.root.value == base.integer():
                return 1
            return -1
        if place and like is not None:
            return 3 if (place[0] - like) % 512 == 0 else -1
        declared = scope.variable(_root_name(access.base)).declared
        space = base.space if base else "shared" if declared and "__shared__" in declared.type else None
        if (
            self.access
            and self.access.space != "generic"
            and (base or space)
            and (space or "global") != self.access.space
        ):
            return -1
        if base and plain.root and plain.root.value is not None:
            return 2 - access.is_argument if plain.root.value == base.integer() else -access.is_argument
        if plain.root and plain.root.parameter is not None and self._is_other_parameter(access, plain.root):
            return -1
        return -1 if access.is_argument else int(space is not None and space == plain.space)

    def _is_other_parameter(self, access: SourceAccess, root: Root) -> bool:
        name = _root_name(access.base).label
        places = [
            range(at, at + size) for declared, at, size in self.scope.kernel_parameters() if declared.name == name
        ]
        return bool(places) and root.parameter not in places[0]

    def read(self, lane: Lane, thorough: bool = True) -> Reading:
        """Measure a lane. Without `thorough`, stop at its address."""
        reading = Reading(lane, self.scope if lane is self.scope.lane else self.scope.like(lane), space=self.space)
        if self.instruction is None or self.access is None:
            reading.missing = self.snapshot.no_code or "the instruction is not a load, store or atomic"
        else:
            self._from_instruction(reading, thorough)
        if thorough and not reading.skipped:
            if self.chosen:
                self._from_source(reading, self.chosen)
            self._complete(reading)
        return reading

    def _from_instruction(self, reading: Reading, thorough: bool) -> None:
        assert self.instruction and self.access
        recovery, reading.size = self.recovery(reading.lane), self.access.size
        reading.space = self.space if self.access.space == "generic" else self.access.space
        if reading.space is None and "range" in (self.snapshot.exception or ""):
            reading.space = "shared"
        with contextlib.suppress(UnavailableError):
            reading.skipped = not recovery.enabled(self.instruction)
        if reading.skipped:
            return
        recovery.recomputed = False
        try:
            reading.address = recovery.address(self.instruction, self.access)
            if recovery.recomputed:
                reading.inferred.append(
                    "The address registers were overwritten; the address is worked out again from the code."
                )
        except UnavailableError as error:
            reading.missing = str(error)
        if thorough and reading.space not in ("shared", "local"):
            reading.root = _only_pointer(recovery.roots(self.instruction, self.access))

    def _from_source(self, reading: Reading, access: SourceAccess) -> None:
        scope = reading.scope
        array, subscript = _guilty_dimension(scope, access)
        reading.array, reading.subscript = array, subscript
        base = _pointer(scope, array)
        declared = scope.variable(array).declared if array.kind == "name" else None
        type = base.type if base else scope.type_of(declared) if declared and declared.type else None
        if type and type.item:
            reading.item_size, reading.item_name, reading.length = type.item.size, type.item.name, type.length or None
            reading.is_dynamic = type.kind == ARRAY and not type.length and (not declared or "extern" in declared.type)
        if base:
            reading.base, reading.space = base.integer(), base.space or reading.space
        elif declared and "__shared__" in declared.type:
            reading.space = "shared"
        if base is None and array.kind == "index" and self._from_declaration(reading, access):
            return
        if array.kind == "name" and (shape := _numba_shape(scope, array)):
            self._from_numba(reading, shape)
            return
        place = _place(scope, access, _pointer(scope, access.base))
        if reading.address is None and place and not self.first_pass:
            reading.address, reading.size = place[0], reading.size or place[1]
            reading.inferred.append(f"The address comes from the source's variables, because {reading.missing}.")
        matches = place and reading.address is not None and 0 <= reading.same(reading.address, place[0]) < place[1]
        if subscript and (matches or (base is None and reading.length)) and (index := scope.attempt(subscript)):
            reading.index = index.integer()
        if reading.root is None and base and not base.space:
            reading.root = Root(_derived_from(scope, array), None)

    def _from_declaration(self, reading: Reading, access: SourceAccess) -> bool:
        """An array of several dimensions with no debug information: its declaration has the lengths."""
        scope, steps = reading.scope, [(access.base, access.subscript)]
        while steps[0][0].kind == "index":
            steps.insert(0, (steps[0][0].children[0], steps[0][0].children[1]))
        declared = scope.variable(steps[0][0]).declared if steps[0][0].kind == "name" else None
        if declared is None or len(declared.dimensions) != len(steps):
            return False
        whole = type = scope.type_of(declared)
        for array, subscript in steps:
            assert type.item
            index = scope.attempt(subscript) if subscript else None
            if index and type.length and not 0 <= index.integer() < type.length:
                reading.array, reading.subscript, reading.index, reading.length = (
                    array,
                    subscript,
                    index.integer(),
                    type.length,
                )
                reading.item_size, reading.item_name = type.item.size, type.item.name
                return True
            type = type.item
        reading.array, reading.subscript, reading.item_size, reading.item_name = steps[0][0], None, type.size, type.name
        reading.length = whole.size // type.size if whole.size and type.size else None
        reading.inferred.append(f"With no variables, {declared.name} is counted as one flat array.")
        return True

    def _from_numba(self, reading: Reading, shape: list[int]) -> None:
        assert reading.subscript
        parts = reading.subscript.children if reading.subscript.kind == "tuple" else (reading.subscript,)
        reading.length = shape[0] if len(shape) == 1 else None
        for part, length in zip(parts, shape) if len(shape) > 1 else ():
            if (index := reading.scope.attempt(part)) and not -length <= index.integer() < length:
                reading.subscript, reading.index, reading.length = part, index.integer(), length
                return

    def _complete(self, reading: Reading) -> None:
        """Fill in from the machine code what the source could not give."""
        recovery = self.recovery(reading.lane) if self.instruction and self.access else None
        if reading.anchor is None and self.assumed_root:
            reading.root = self.assumed_root
            reading.inferred.append(
                "The pointer could not be traced; the parameter nearest to the address is taken for it."
            )
        if reading.base is None and reading.root and reading.root.value is not None:
            reading.base = reading.root.value
            if reading.index is None and not self._subscripts_root(reading):
                reading.array = reading.subscript = None
                lacking = "variables" if reading.scope.source else "source"
                reading.inferred.append(
                    f"With no {lacking}, the index is counted from {self.describe_root(reading.root)}."
                )
        if recovery and self.instruction and self.access:
            if reading.base is None and reading.space == "shared":
                reading.base = recovery.window_start(self.instruction, self.access)
            if reading.base is None and reading.space == "local":
                reading.base = self._only_local(reading)
            if not reading.item_size and reading.base is not None:
                scale = recovery.scale(self.instruction, self.access)
                reading.item_size = scale if scale and scale <= max(self.access.size, 8) else self.access.size
                reading.inferred.append(
                    f"The element size, {reading.item_size} bytes, is inferred from the instructions."
                )
        if reading.index is None and None not in (reading.address, reading.base) and reading.item_size:
            reading.index = reading.same(reading.address or 0, reading.base or 0) // reading.item_size

    def _only_local(self, reading: Reading) -> int | None:
        """An array that fills the kernel's whole stack frame starts at the stack pointer."""
        code, kernel = self.snapshot.code, self.snapshot.kernel
        size = (reading.length or 0) * (reading.item_size or 0)
        fills_frame = code and kernel and size and 0 <= code.cubin.stack_size(kernel) - size < 8
        return reading.lane.register("R1") if fills_frame else None

    def _subscripts_root(self, reading: Reading) -> bool:
        """Whether the source subscripts the root pointer itself, not one that was offset from it."""
        variable = reading.scope.variable(reading.array) if reading.array and reading.array.kind == "name" else None
        if not variable or variable.changes or variable.value or not reading.array:
            return False
        passed = reading.scope.argument(reading.array.label)
        return passed is None or passed[1].kind in ("name", "member")

    def describe_root(self, root: Root) -> str:
        kernel = self.scope.like(depth=len(self.snapshot.frames) - 1)
        names = [declared.name for declared, _, _ in kernel.kernel_parameters()]
        for parameter in self.snapshot.parameters:
            if root.parameter is not None and 0 <= root.parameter - parameter.address < parameter.size:
                whole = names[parameter.ordinal] if names else f"kernel parameter {parameter.ordinal + 1}"
                return (
                    whole
                    if parameter.size == 8
                    else f"the pointer at byte {root.parameter - parameter.address} of {whole}"
                )
        return "the pointer that the address was built on"


def _only_pointer(roots: list[Root]) -> Root | None:
    if any(root.value is None for root in roots):
        roots = [root for root in roots if root.value is not None and root.value >= _LOWEST_POINTER << 20]
    pointers = [root for root in roots if _LOWEST_POINTER <= (root.value or 0) < _HIGHEST_POINTER]
    pointers = [root for root in pointers if (root.value or 0) >> 40] or pointers or roots
    return pointers[0] if len({root.value for root in pointers}) == 1 else None


def _root_name(node: Node) -> Node:
    while node.children and node.kind != "name":
        node = node.children[0]
    return node


def _numba_shape(scope: Scope, node: Node) -> list[int]:
    try:
        shape = scope.evaluate(node).member("shape") if scope.source and scope.source.python else None
        return [shape.item(n).integer() for n in range(shape.type.length or 0)] if shape else []
    except UnavailableError:
        return []


def _pointer(scope: Scope, node: Node) -> Value | None:
    try:
        value = scope.evaluate(node)
        if value.type.kind == STRUCT and scope.source and scope.source.python:
            value = value.member("data")
        value.number()
    except UnavailableError:
        return None
    return value if value.points else None


def _place(scope: Scope, access: SourceAccess, base: Value | None) -> tuple[int, int, str | None] | None:
    """Where the source says the access is: start, size and window."""
    index = scope.attempt(access.subscript) if access.subscript else None
    if base is None or not base.item_size or (access.subscript and index is None):
        return None
    start, size = base.integer() + (index.integer() if index else 0) * base.item_size, base.item_size
    with contextlib.suppress(UnavailableError):  # a member, or a cast to a vector, has a size of its own
        whole = scope.evaluate(access.node)
        if whole.address is not None and whole.type.size and not access.is_argument:
            start, size = whole.address, whole.type.size
    return start, size, base.space


def _guilty_dimension(scope: Scope, access: SourceAccess) -> tuple[Node, Node | None]:
    """In `a[i][j]` or `p[i].v[j]`: the first subscript beyond its array, or else the pointer's."""
    chain = [(access.base, access.subscript)]
    while (base := _pointer(scope, chain[0][0])) and base.type.kind == ARRAY:
        owner = chain[0][0]
        while owner.kind == "member":
            owner = owner.children[0]
        if owner.kind != "index":
            break
        chain.insert(0, (owner.children[0], owner.children[1]))
    for array, subscript in chain:
        base, index = _pointer(scope, array), scope.attempt(subscript) if subscript else None
        if base and index and base.type.length and not 0 <= index.integer() < base.type.length:
            return array, subscript
    return chain[0]


def _derived_from(scope: Scope, node: Node) -> int | None:
    """Follow a pointer back through `q = p + n` and arguments to the first one that is offset from nothing."""
    best = None
    for _ in range(16):
        if value := _pointer(scope, node):
            best = value.integer()
        if node.kind in ("cast", "binary", "unary") and node.label != "*":
            node = node.children[0].children[0] if node.label == "&" and node.children[0].children else node.children[0]
        elif node.kind == "name" and (definition := scope.variable(node).value):
            node = definition
        elif node.kind == "name" and (passed := scope.argument(node.label)):
            scope, node = passed
        else:
            break
    return best
