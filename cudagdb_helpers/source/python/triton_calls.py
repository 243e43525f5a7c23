"""The arguments of `tl.load(pointer, mask)` and its like."""

from __future__ import annotations

from ..tree import Node


def is_call(node: Node) -> bool:
    return node.kind == "call" and not node.label.startswith("cuda.")


def argument(call: Node, position: int, keyword: str) -> Node | None:
    """`None` counts as not given."""
    named = (child.children[0] for child in call.children if (child.kind, child.label) == ("other", keyword))
    plain = [child for child in call.children if child.kind != "other" or not child.label]
    found = plain[position] if position < len(plain) else next(named, None)
    return None if found is None or found.kind == "none" else found


def _takes_mask(call: Node) -> bool:
    """A descriptor's own `load` and `store` take none."""
    return call.label.startswith(("tl.", "triton.")) and not call.label.endswith("_cas")


def mask_of(call: Node) -> Node | None:
    position = 1 if call.label.endswith("load") else 2
    return argument(call, position if _takes_mask(call) else len(call.children), "mask")


def lacks_mask(call: Node) -> bool:
    """A block pointer has a boundary check instead."""
    return _takes_mask(call) and not mask_of(call) and not argument(call, len(call.children), "boundary_check")
