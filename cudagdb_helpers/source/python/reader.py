"""Reads Triton and Numba kernels with Python's own parser."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Any

from ...model.errors import tolerated
from ..caching import cached_method
from ..tree import MAX_HEIGHT, Assignment, Condition, Declared, Definition, Node, PathConditions, Signature, Source
from .reaching_definitions import FunctionSummary, Place, Reaching, ReachingDefinition, bound_name, summary_of
from .triton_calls import pointers_in

_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "mod", ast.LShift: "<<", ast.RShift: ">>",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Eq: "==", ast.NotEq: "!=", ast.And: "&&", ast.Or: "||", ast.USub: "-", ast.Not: "!", ast.Invert: "~",
}  # fmt: skip
_JUMPS = (ast.Return, ast.Continue, ast.Break, ast.Raise)
_EXITS = (*_JUMPS, ast.Assert)
_RUNNING = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_VARIABLE = re.compile(r"[A-Za-z_][\w.]*")
_COPY = re.compile(
    rf"({_VARIABLE.pattern})\.(?:to|cuda|contiguous|clone|long|int)\([^()]*\)"
    rf"|\w+\.(?:asarray|array|tensor|as_tensor|to_device|device_put)\(({_VARIABLE.pattern})(?:, [^()]*)?\)"
)


class PythonSource(Source):
    python = True

    def __init__(self, path: str, text: str) -> None:
        super().__init__(path, text)
        self.module = ast.parse("")
        with tolerated(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.module = ast.parse(text)
        self._nodes: dict[ast.AST, Node] = {}

    def _position(self, line: int, byte: int) -> int:
        text = self.lines[line - 1]
        return self.start_of(line) + (byte if text.isascii() else len(text.encode()[:byte].decode(errors="ignore")))

    def _span(self, node: Any) -> tuple[int, int]:
        return self._position(node.lineno, node.col_offset), self._position(node.end_lineno, node.end_col_offset)

    def _node(self, node: Any, depth: int = 0) -> Node:
        if type(node).__name__ == "Index":  # Python 3.8 wraps subscripts
            return self._node(node.value, depth)
        if not hasattr(node, "lineno"):
            return Node("other", "", (), 0, 0)
        if node not in self._nodes:
            kind, label, children = self._kind_label_children(node) if depth < MAX_HEIGHT else ("other", "", [])
            if depth == MAX_HEIGHT // 2 and isinstance(node, ast.BinOp):
                kind, label, children = "other", "", _operands(node)
            inner = tuple(self._node(child, depth + 1) for child in children)
            self._nodes[node] = Node(kind, label, inner, *self._span(node))
        return self._nodes[node]

    def _kind_label_children(self, node: Any) -> tuple[str, str, list[Any]]:
        operator = _OPERATORS.get(type(node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)))
        if isinstance(node, ast.Name):
            return "name", node.id, []
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            return "number", f"{node.value}l" if isinstance(node.value, int) else repr(node.value), []
        if isinstance(node, ast.Constant) and node.value is None:
            return "none", "", []
        if isinstance(node, ast.BinOp) and operator:
            return "binary", operator, [node.left, node.right]
        if isinstance(node, ast.Compare) and operator and len(node.ops) == 1:
            return "binary", operator, [node.left, *node.comparators]
        if isinstance(node, ast.BoolOp) and operator:
            return "binary", operator, node.values
        if isinstance(node, ast.UnaryOp) and operator:
            return "unary", operator, [node.operand]
        if isinstance(node, ast.IfExp):
            return "ternary", "?", [node.test, node.body, node.orelse]
        if isinstance(node, ast.Subscript) and (axes := _new_axes(node.slice)):
            return "axes", axes, [node.value]
        if isinstance(node, ast.Subscript):
            return "index", "", [node.value, node.slice]
        if isinstance(node, ast.Attribute):
            if node.attr in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
                return "name", node.attr, []
            return "member", node.attr, [node.value]
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "to" and node.args:
            start, end = self._span(node.args[0])
            return "convert", self.text[start:end], [getattr(node.func, "value", None)]
        if isinstance(node, ast.Call):
            start, end = self._span(node.func)
            return "call", self.text[start:end], [*node.args, *map(_with_location, node.keywords)]
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            return "assign", "=" if isinstance(node, ast.Assign) else "+=", [target, node.value]
        children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return "tuple" if isinstance(node, ast.Tuple) else "other", getattr(node, "arg", None) or "", children

    def expressions(self, line: int) -> list[Node]:
        parts: list[Any] = []
        pending: list[Any] = [self.module]
        for outer in pending:
            statements = (inner for block in _inner_blocks(outer) for inner in block)
            inside = [inner for inner in statements if inner.lineno <= line <= inner.end_lineno]
            pending += inside
            parts += [part for inner in inside for part in _evaluated(inner) if part.lineno <= line <= part.end_lineno]
        return [self._node(node) for node in parts]

    def running(self, line: int, columns: tuple[int, int] | None) -> Node | None:
        """Return the expression that a frame is evaluating. With no columns, that is known only for a lone call."""
        around = [node for node in ast.walk(self.module) if isinstance(node, _RUNNING) and _spans(node, line)]
        fitting = [node for node in around if node.end_col_offset == columns[1]] if columns else around
        if columns and len(fitting) > 1:
            fitting = [node for node in fitting if node.col_offset == columns[0]]
        return self._node(fitting[0]) if len(fitting) == 1 else None

    def variable_for(self, expression: Node) -> str | None:
        """Return the variable that is assigned an expression's value, or else the one that it makes a copy of."""
        for statement in self.nodes(self.line_of(expression.start), "assign"):
            target, value = statement.children
            if statement.label == "=" and value is expression and _VARIABLE.fullmatch(self.show(target)):
                return self.show(target) if self._is_only_binding(target) else None
        match = _COPY.fullmatch(self.show(expression))
        return match and (match[1] or match[2])

    def _is_only_binding(self, target: Node) -> bool:
        """Return whether nothing else in a target's function, or else in its file, assigns to it."""
        scope = next((step.outer for step in self._path(target.start)), self.module)
        stored = (node for node in ast.walk(scope) if isinstance(getattr(node, "ctx", None), ast.Store))
        return sum(self.text[slice(*self._span(node))] == self.show(target) for node in stored) == 1

    def _path(self, position: int) -> list[Place]:
        """Return the statements around a position, from the innermost function inwards, or [] outside any."""
        line, steps = self.line_of(position), []
        outer: Any = self.module
        while enclosing := [
            Place(outer, block, n)
            for block in _inner_blocks(outer)
            for n, inner in enumerate(block)
            if inner.lineno <= line <= inner.end_lineno and self._span(inner)[0] <= position
        ]:
            steps.append(enclosing[-1])
            outer = enclosing[-1].statement
        if isinstance(outer, ast.FunctionDef):  # the position is in its signature
            steps.append(Place(outer, outer.body, 0))
        starts = [n for n, step in enumerate(steps) if isinstance(step.outer, ast.FunctionDef)]
        return steps[starts[-1] :] if starts else []

    def function(self, position: int) -> Signature | None:
        for step in self._path(position)[:1]:
            arguments = [*step.outer.args.posonlyargs, *step.outer.args.args]
            passed = [a for a in arguments if not (a.annotation and "constexpr" in ast.dump(a.annotation))]
            return Signature(step.outer.name, [Declared(argument.arg, "") for argument in passed])
        return None

    def pointers(self, position: int) -> set[str]:
        """Return the untyped parameters that the function around a position loads or stores through."""
        path, function = self._path(position), self.function(position)
        return pointers_in(path[0].outer, {parameter.name for parameter in function.parameters}) if function else set()

    @cached_method
    def _bindings(self, function: ast.AST, name: str) -> list[ast.AST]:
        return [node for node in ast.walk(function) if bound_name(node) == name]

    def variable(self, name: str, position: int) -> Definition | None:
        path = self._path(position)
        if not path:
            return None
        bound = self._bindings(path[0].outer, name)
        declared = Declared(name, "") if any(isinstance(node, ast.arg) for node in bound) else None
        for earlier in reversed([inner for step in path for inner in step.earlier]):
            targets = earlier.targets if isinstance(earlier, ast.Assign) else [getattr(earlier, "target", None)]
            is_assignment = isinstance(earlier, (ast.Assign, ast.AnnAssign)) and earlier.value
            if is_assignment and any(getattr(target, "id", None) == name for target in targets):
                return Definition(declared, self._node(earlier.value), len(bound) > 1)
        return Definition(declared, None, len(bound) > bool(declared))

    def assignments(self, name: str, position: int) -> list[Assignment] | None:
        path = self._path(position)
        if not path or not (bound := self._bindings(path[0].outer, name)):
            return None
        statements = (self._path(self._span(node)[0])[-1].statement for node in bound if not isinstance(node, ast.arg))
        return [
            Assignment(range(each.lineno, (each.lineno if _inner_blocks(each) else each.end_lineno) + 1))
            for each in statements
        ]

    def reaching_definition(self, name: str, position: int) -> ReachingDefinition | None:
        """Return the definition that reaches a use of a name, or None if that was not understood."""
        path = self._path(position)
        return Reaching(name, self._node).at(path) if path else None

    def summary(self, position: int) -> FunctionSummary | None:
        """Summarize the function around a position."""
        return next((summary_of(step.outer, self._node) for step in self._path(position)[:1]), None)

    def summary_named(self, name: str) -> FunctionSummary | None:
        """Summarize the top-level function of this name, if there is only one."""
        functions = [node for node in self.module.body if isinstance(node, ast.FunctionDef) and node.name == name]
        return summary_of(functions[0], self._node) if len(functions) == 1 else None

    def may_change(self, name: str, since: int, until: int) -> bool:
        path = self._path(until - 1)
        writes = [self._span(node)[0] for node in self._bindings(path[0].outer, name)] if path else []
        loops = [self._span(step.outer) for step in path if isinstance(step.outer, (ast.For, ast.While))]
        statement_start = self._span(path[-1].statement)[0] if path else until
        end = max([statement_start, *(end for start, end in loops if start > since)])
        return any(since <= at < end for at in writes)

    def route(self, position: int) -> PathConditions:
        path, conditions = self._path(position), []
        complete = bool(path)
        for step in path:
            outer = step.outer
            if isinstance(outer, (ast.If, ast.While)):
                conditions.append(Condition(self._node(outer.test), step.block is outer.body))
            is_plain_loop = isinstance(outer, ast.While) and not any(map(_may_leave, outer.body))
            complete &= is_plain_loop or isinstance(outer, (ast.FunctionDef, ast.If, ast.With))
            for earlier in step.earlier:
                arms = (earlier.body, earlier.orelse) if isinstance(earlier, ast.If) else ()
                leaving = next((arm for arm in arms if arm and isinstance(arm[-1], _JUMPS)), None)
                if leaving:
                    conditions.append(Condition(self._node(earlier.test), leaving is earlier.orelse))
                rest = [inner for arm in arms if arm is not leaving for inner in arm] if leaving else [earlier]
                complete &= not any(_may_leave(inner) or _clamps(inner) for inner in rest)
        return PathConditions(conditions, complete)

    @cached_method
    def launches(self, kernel: str) -> list[int]:
        callees = (node.func for node in ast.walk(self.module) if isinstance(node, ast.Call))
        launches = (callee for callee in callees if isinstance(callee, ast.Subscript))
        return [launch.lineno for launch in launches if getattr(launch.value, "id", None) == kernel]


def _spans(node: ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _with_location(keyword: ast.keyword) -> ast.keyword:
    """Give a keyword argument its value's location, since Python 3.8 gives it none."""
    return keyword if hasattr(keyword, "lineno") else ast.copy_location(keyword, keyword.value)


def _new_axes(subscript: Any) -> str:
    """Return `:+` for `[:, None]`, or "" for a subscript that does more than add axes."""
    items = getattr(subscript, "elts", None) or getattr(subscript, "dims", None) or [subscript]
    items = [item.value if type(item).__name__ == "Index" else item for item in items]
    spellings = {ast.dump(ast.Slice(None, None, None)): ":", ast.dump(ast.Constant(None, None)): "+"}
    axes = [spellings.get(ast.dump(item), "") for item in items if isinstance(item, (ast.Slice, ast.Constant))]
    return "".join(axes) if all(axes) and len(axes) == len(items) else ""


def _inner_blocks(statement: Any) -> list[list[Any]]:
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(part, name) for part in clauses for name in ("body", "orelse", "finalbody") if hasattr(part, name)]


def _evaluated(statement: Any) -> list[Any]:
    if isinstance(statement, (ast.If, ast.While, ast.For)):
        return [statement.iter if isinstance(statement, ast.For) else statement.test]
    return [] if _inner_blocks(statement) else [statement]


def _operands(chain: ast.expr) -> list[ast.expr]:
    """Return the operands of a long chain of binary operators as a flat list."""
    operands = []
    while isinstance(chain, ast.BinOp):
        operands.append(chain.right)
        chain = chain.left
    return [chain, *reversed(operands)]


def _may_leave(statement: ast.AST) -> bool:
    nodes = () if isinstance(statement, ast.FunctionDef) else ast.walk(statement)
    return any(isinstance(node, _EXITS) or getattr(node, "attr", "") == "device_assert" for node in nodes)


def _clamps(statement: ast.AST) -> bool:
    """Return whether a statement tests a variable and then assigns it, as `if i >= n: i = n - 1` does."""
    if not isinstance(statement, (ast.If, ast.While)):
        return False
    tested = {node.id for node in ast.walk(statement.test) if isinstance(node, ast.Name)}
    return any(bound_name(node) in tested for node in ast.walk(statement) if isinstance(node, ast.Name))
