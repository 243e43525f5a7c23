"""Works out which of a Triton kernel's parameters are pointers. They have no types, so only their use shows it."""

from __future__ import annotations

import ast
import re

_TAKES_POINTER = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_WRITES = re.compile(r"store|atomic_\w+")
_POINTER_KEYWORDS = ("pointer", "base")


def pointers_in(function: ast.AST, parameters: set[str]) -> set[str]:
    """Return the parameters used as base pointers: each is the only possible pointer in some access's address."""
    nodes = list(ast.walk(function))
    assigned = _assigned(nodes)
    numbers = {operand.id for node in nodes for operand in _numbers_in(node) if isinstance(operand, ast.Name)}
    sums = (_terms(address, assigned) & parameters - numbers for node in nodes for address in _addresses_in(node))
    return {name for terms in sums if len(terms) == 1 for name in terms}


def written_in(function: ast.AST) -> set[str]:
    """Return the names that are added into the address of a store or an atomic."""
    nodes = list(ast.walk(function))
    assigned = _assigned(nodes)
    calls = (node for node in nodes if isinstance(node, ast.Call))
    writes = (call for call in calls if _WRITES.fullmatch(getattr(call.func, "attr", "")))
    return {name for node in writes for address in _addresses_in(node) for name in _terms(address, assigned)}


def _assigned(nodes: list[ast.AST]) -> dict[str, list[ast.expr]]:
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                assigned.setdefault(getattr(target, "id", ""), []).append(node.value)
    return assigned


def _addresses_in(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Call) or not _TAKES_POINTER.fullmatch(getattr(node.func, "attr", "")):
        return []
    return node.args[:1] + [keyword.value for keyword in node.keywords if keyword.arg in _POINTER_KEYWORDS]


def _numbers_in(node: ast.AST) -> list[ast.expr]:
    """Return the operands of an operation that can't be applied to a pointer."""
    if isinstance(node, ast.BinOp) and not isinstance(node.op, (ast.Add, ast.Sub)):
        return [node.left, node.right]
    is_ordering = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE))
    return [node.left, *node.comparators] if is_ordering and isinstance(node, ast.Compare) else []


def _terms(address: ast.expr, assigned: dict[str, list[ast.expr]]) -> set[str]:
    """Return the names that are added, unscaled, into an address, directly or through variables."""
    names: set[str] = set()
    pending = [address]
    for node in pending:
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
            pending += [node.left, node.right] if isinstance(node.op, ast.Add) else [node.left]
        elif isinstance(node, ast.Subscript):
            pending.append(node.value)
        elif isinstance(node, ast.Name) and node.id not in names:
            names.add(node.id)
            pending += assigned.get(node.id, [])
    return names
