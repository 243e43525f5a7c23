"""A `-G` dump alone shows an overflow inside a helper, and counts a wild row from the pointer that it came from."""

import pytest

from helpers.paths import DATA, PROGRAMS
from helpers.running import as_json


def diagnosis_of(name):
    dump = DATA / "row_helpers" / f"{name}.debug.driver.core.xz"
    return as_json("explain", "--source", PROGRAMS, dump)["faults"][0]["diagnosis"]


@pytest.mark.parametrize(
    ("name", "product"),
    [("offset", "offset_of(first"), ("fetch", "row * stride + column"), ("pointer", "row * stride")],
)
def test_an_overflow_in_an_inlined_helper(name, product, debugger):
    diagnosis = diagnosis_of(name)
    assert (diagnosis["cause"], diagnosis["label"]) == ("int32-overflow", f"matrix[{33000 * 65536 - 2**32}]")
    assert diagnosis["next"].startswith(f"Compute {product}")


@pytest.mark.parametrize("name", ["row", "passed"])
def test_a_wild_row_is_counted_from_its_table(name, debugger):
    diagnosis = diagnosis_of(name)
    assert (diagnosis["cause"], diagnosis["label"]) == ("past-end", f"table[{3000000 * 32}]")
    assert [(load["expression"], load["value"]) for load in diagnosis["loaded"]] == [("ids[0]", 3000000)]
