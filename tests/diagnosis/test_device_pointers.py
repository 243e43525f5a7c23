"""Tests what is taken for a device pointer, in ordinary memory and in guarded memory, which lies much lower."""

from types import SimpleNamespace

import pytest

from cudagdb_helpers.diagnosis.access.executed import Executed
from cudagdb_helpers.diagnosis.origin import wrong_type
from cudagdb_helpers.model.access import Load, Lookalike, PointerName
from cudagdb_helpers.model.memory import Memory, is_device_pointer
from cudagdb_helpers.model.reports import Allocation
from cudagdb_helpers.sass.values import BasePointer
from helpers.warps import Launch, RecordedLane, integers

ORDINARY, GUARDED = 0x7F00_0000_0000, 0x3_0000_0000
REGIONS = pytest.mark.parametrize("start", [ORDINARY, 0x2000_0000_0000, GUARDED], ids=hex)
KNOWLEDGE = pytest.mark.parametrize("is_recorded", [False, True], ids=["no journal", "journal"])
UNKNOWN = BasePointer(None, None)


def memory_at(start, is_recorded=True):
    return Memory([Allocation(start, 1 << 20)], complete=True) if is_recorded else Memory()


@pytest.mark.parametrize(
    ("word", "by_form", "by_allocations"),
    [
        (0, False, False),
        (1 << 31, False, False),
        (GUARDED + 64, True, True),
        (1 << 35, True, False),
        (ORDINARY, True, True),
        ((1 << 64) - 8, False, False),
    ],
)
def test_known_allocations_tell_guarded_memory_from_a_large_offset(word, by_form, by_allocations):
    assert (is_device_pointer(word), is_device_pointer(word, memory_at(GUARDED))) == (by_form, by_allocations)


def base_pointer(addends, address, memory):
    registers = SimpleNamespace(base_pointers=lambda *_: addends, address=lambda *_: address)
    return Executed(registers, None, None).base_pointer(memory)


@REGIONS
@KNOWLEDGE
def test_a_parameter_is_the_base_pointer_beside_an_unknown_addend(start, is_recorded):
    parameter = BasePointer(start, 0x210)
    assert base_pointer([parameter, UNKNOWN], start + 64, memory_at(start, is_recorded)) == parameter


@KNOWLEDGE
def test_an_offset_of_many_gigabytes_is_not_the_base_pointer(is_recorded):
    pointer, offset = BasePointer(ORDINARY, 0x210), BasePointer(GUARDED, 0x218)
    memory = memory_at(ORDINARY, is_recorded)
    assert base_pointer([offset, pointer], ORDINARY + GUARDED, memory) == pointer
    assert base_pointer([offset, UNKNOWN], ORDINARY + GUARDED, memory) is None


@REGIONS
@KNOWLEDGE
@pytest.mark.parametrize("offset", [0x100, 0x80_0000])
def test_a_pointer_just_outside_its_buffer_is_still_the_base_pointer(start, is_recorded, offset):
    pointer = BasePointer(start - 4, 0x210)
    addends = [pointer, BasePointer(offset, 0x218)]
    assert base_pointer(addends, start - 4 + offset, memory_at(start, is_recorded)) == pointer


def misreading(values, start, memory):
    lane = RecordedLane(Launch((1, 1, 1), (32, 1, 1), {}, integers(start, values, "q")), (0, 0, 0), 0, (0, 0, 0))
    return wrong_type.misreading(Load(PointerName("ids"), 4, values[4], start + 32, 8), lane, memory, start)


@REGIONS
@KNOWLEDGE
def test_an_array_of_pointers_is_not_taken_for_pairs_of_integers(start, is_recorded):
    misread = misreading([start + 256 * n for n in range(16)], start, memory_at(start, is_recorded))
    assert (misread.kind, wrong_type.root_cause(misread)) == (Lookalike.POINTER, None)


@REGIONS
@KNOWLEDGE
def test_pairs_of_integers_are_not_taken_for_pointers(start, is_recorded):
    misread = misreading([n + (n + 4 << 32) for n in range(16)], start, memory_at(start, is_recorded))
    assert wrong_type.root_cause(misread).misreading.kind is Lookalike.HALVES
