"""Reads Triton's memory operations, such as `tl.load(pointer, mask)`: their arguments, and which names are pointers."""

from __future__ import annotations

import ast
import re

from ..tree import Node

_TAKES_POINTER = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_WRITES = re.compile(r"store|atomic_\w+")
_POINTER_KEYWORDS = ("pointer", "base")


def is_call(node: Node) -> bool:
    return node.kind == "call" and not node.label.startswith("cuda.")


def argument(call: Node, position: int, keyword: str) -> Node | None:
    """Return the argument given at a position or by a keyword. A literal `None` counts as not given."""
    named = (child.children[0] for child in call.children if (child.kind, child.label) == ("other", keyword))
    plain = [child for child in call.children if child.kind != "other" or not child.label]
    value = plain[position] if position < len(plain) else next(named, None)
    return None if value is None or value.kind == "none" else value


def _takes_mask(call: Node) -> bool:
    """Return whether a call can have a mask, which `atomic_cas` and a descriptor's methods can't."""
    return call.label.startswith(("tl.", "triton.")) and not call.label.endswith("_cas")


def mask_of(call: Node) -> Node | None:
    position = 1 if call.label.endswith("load") else 2
    return argument(call, position if _takes_mask(call) else len(call.children), "mask")


def lacks_mask(call: Node) -> bool:
    """Return whether a call could have a mask, but has neither one nor a block pointer's boundary check."""
    return _takes_mask(call) and not mask_of(call) and not argument(call, len(call.children), "boundary_check")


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
