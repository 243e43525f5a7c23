"""Triton and Numba kernels, through Python's own parser."""

from __future__ import annotations

import ast
import warnings
from typing import Any

from .tree import Declared, Function, Guard, Node, Source, Variable

_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "mod", ast.LShift: "<<", ast.RShift: ">>",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Eq: "==", ast.NotEq: "!=", ast.And: "&&", ast.Or: "||", ast.USub: "-", ast.Not: "!", ast.Invert: "~",
}  # fmt: skip


class PythonSource(Source):
    python = True

    def __init__(self, path: str, text: str) -> None:
        super().__init__(path, text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._module = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._module = ast.parse("")
        self._statements = [node for node in ast.walk(self._module) if isinstance(node, ast.stmt)]

    def _position(self, line: int, byte: int) -> int:
        return self.start_of(line) + len(self.lines[line - 1].encode()[:byte].decode(errors="ignore"))

    def _span(self, node: Any) -> tuple[int, int]:
        return self._position(node.lineno, node.col_offset), self._position(node.end_lineno, node.end_col_offset)

    def _node(self, node: Any) -> Node:
        if type(node).__name__ == "Index":  # Python 3.8 wraps subscripts
            return self._node(node.value)
        if not hasattr(node, "lineno"):
            return Node("other", "", (), 0, 0)
        kind, label, children = self._shape(node)
        return Node(kind, label, tuple(map(self._node, children)), *self._span(node))

    def _shape(self, node: Any) -> tuple[str, str, list[Any]]:
        operator = _OPERATORS.get(type(node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)))
        if isinstance(node, ast.Name):
            return "name", node.id, []
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            return "number", f"{node.value!r}{'l' * isinstance(node.value, int)}", []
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
        if isinstance(node, ast.Subscript):
            return "index", "", [node.value, node.slice]
        if isinstance(node, ast.Attribute):
            if node.attr in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
                return "name", node.attr, []
            return "member", node.attr, [node.value]
        if isinstance(node, ast.Call):
            start, end = self._span(node.func)
            return "call", self.text[start:end], [*node.args, *node.keywords] if hasattr(ast, "unparse") else node.args
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            return "assign", "=" if isinstance(node, ast.Assign) else "+=", [target, node.value]
        children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return "tuple" if isinstance(node, ast.Tuple) else "other", getattr(node, "arg", None) or "", children

    def expressions(self, line: int) -> list[Node]:
        found: list[Any] = []
        for statement in self._statements:
            if not hasattr(statement, "body"):
                found.append(statement)
            elif isinstance(statement, (ast.If, ast.While, ast.For)):
                found.append(statement.iter if isinstance(statement, ast.For) else statement.test)
        return [self._node(node) for node in found if node.lineno <= line <= node.end_lineno]

    def _around(self, position: int) -> list[Any]:
        line = self.line_of(position)
        return [s for s in self._statements if s.lineno <= line <= (s.end_lineno or 0) and hasattr(s, "body")]

    def _definition(self, position: int) -> ast.FunctionDef | None:
        return next((s for s in reversed(self._around(position)) if isinstance(s, ast.FunctionDef)), None)

    def function(self, position: int) -> Function | None:
        definition = self._definition(position)
        if definition is None:
            return None
        passed = [a for a in definition.args.args if not (a.annotation and "constexpr" in ast.dump(a.annotation))]
        return Function(definition.name, [Declared(argument.arg, "") for argument in passed])

    def variable(self, name: str, position: int) -> Variable:
        definition = self._definition(position)
        if definition is None:
            return Variable(None, None, False)
        stores = [
            n for n in ast.walk(definition) if isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store)
        ]
        is_parameter = any(argument.arg == name for argument in definition.args.args)
        plain = [
            statement.value
            for statement in ast.walk(definition)
            if isinstance(statement, ast.Assign)
            and statement.targets[0] in stores
            and self._span(statement)[1] <= position
        ]
        value = self._node(max(plain, key=lambda node: node.lineno)) if plain else None
        return Variable(
            Declared(name, "") if is_parameter else None, value, len(stores) > (bool(plain) and not is_parameter)
        )

    def guards(self, position: int) -> list[Guard]:
        line, found = self.line_of(position), []
        for outer in self._around(position):
            in_body = outer.body[0].lineno <= line <= outer.body[-1].end_lineno
            if isinstance(outer, (ast.If, ast.While)) and line >= outer.body[0].lineno:
                found.append(Guard(self._node(outer.test), in_body))
            for earlier in outer.body if in_body else ():
                leaves = isinstance(earlier, ast.If) and isinstance(
                    earlier.body[-1], (ast.Return, ast.Continue, ast.Break)
                )
                if leaves and earlier.end_lineno < line:
                    found.append(Guard(self._node(earlier.test), False))
        return found

    def launches(self, kernel: str) -> list[int]:
        return [
            node.lineno
            for node in ast.walk(self._module)
            if isinstance(node, ast.Call)
            and isinstance(node.func, ast.Subscript)
            and getattr(node.func.value, "id", None) == kernel
        ]
