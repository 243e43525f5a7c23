"""Stands for a library of Triton kernels, which tests install. Each function is wrong for some arguments."""

import torch
import triton
import triton.language as tl


@triton.jit
def _first_columns(matrix, out, stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(matrix + row * stride + columns))
    tl.store(out + row, total)


def first_columns(matrix):
    out = matrix.new_empty(len(matrix))
    _first_columns[(len(matrix),)](matrix, out, matrix.stride(0), 32)
    return out


@triton.jit
def _blocks(values, numbers, out, BLOCK: tl.constexpr):
    number = tl.load(numbers + tl.program_id(0))
    at = number * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(values + at)))


def sum_blocks(values, numbers):
    out = values.new_empty(len(numbers))
    _blocks[(len(numbers),)](values, numbers, out, 128)
    return out


@triton.jit
def _doubled(given, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(given + at))


def doubled(values):
    out = torch.empty(1024, device="cuda")
    _doubled[(8,)](values, out, 128)
    return out[: len(values)]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return 2 * values

    @staticmethod
    def backward(_, gradient):
        return doubled(gradient.contiguous())


@triton.jit
def _count(flags, locks, total):
    row = tl.program_id(0)
    while tl.atomic_cas(locks + row % 4, 0, 1) == 1:
        pass
    if tl.load(flags + row) == 0:
        return
    tl.store(total + row % 4, tl.load(total + row % 4) + 1)
    tl.atomic_xchg(locks + row % 4, 0)


def count(flags):
    locks, total = flags.new_zeros(4), flags.new_zeros(4)
    _count[(len(flags),)](flags, locks, total)
    return total
