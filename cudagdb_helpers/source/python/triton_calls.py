"""Picks out the arguments of Triton's memory operations, such as `tl.load(pointer, mask)`."""

from __future__ import annotations

from ..tree import Node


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
