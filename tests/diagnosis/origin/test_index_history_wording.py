"""A load whose value is unknown is said to be overwritten only if that was seen."""

import pytest

from cudagdb_helpers.model.access import Derivation, Load, PointerName, Step
from cudagdb_helpers.render.fault.index_history import steps


@pytest.mark.parametrize("is_stored_over", [True, False])
def test_a_load_with_no_value(is_stored_over):
    load = Load(PointerName("ids"), 9, None, None, is_stored_over=is_stored_over)
    (said,) = steps([Step(Derivation.ELEMENT, name="id", load=load)])
    assert ("ids[9]" in said, "overwritten" in said, "None" in said) == (True, is_stored_over, False)
