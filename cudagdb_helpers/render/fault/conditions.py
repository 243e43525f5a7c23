"""Words the conditions that let an index through, or that there are none."""

from __future__ import annotations

from typing import Iterable

from ...model.access import ConditionCheck, Operand
from ...model.facts import Fact
from ..words import Aside
from .certainty import missing


def operands(values: Iterable[Operand]) -> str:
    return ", ".join(f"{operand.text} = {operand.value}" for operand in values)


def on_index(checks: Fact[tuple[ConditionCheck, ...]]) -> list[str]:
    if checks.value is None:
        return list(map(Aside, missing("Whether a guard tests the index is", checks.why_missing)))
    return [_condition(check) for check in checks.value] or ["No guard in this function tests the index."]


def _condition(check: ConditionCheck) -> str:
    which = f"The guard on line {check.line} ({check.condition})"
    values = f": {operands(check.operands)}" if check.operands else ""
    if check.is_contradicted:
        return (
            f"{which} should stop it as things stand{values}. "
            "Its operands have changed since, or this is not the source that was compiled."
        )
    since = f", but {' and '.join(check.changed)} may have been changed since" if check.changed else ""
    return f"{which} {'passed' if check.outcome else 'did not stop it'}{values}{since}."
