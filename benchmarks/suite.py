"""A kernel test suite with no fault, which gpu.py times with and without `--cudafault`."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, columns, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + at, mask=at < columns, other=-float("inf"))
    values = tl.exp(values - tl.max(values))
    tl.store(y + row * columns + at, values / tl.sum(values), mask=at < columns)


@pytest.mark.parametrize("rows", [1, 7, 64, 333, 4096])
@pytest.mark.parametrize("columns", [5, 100, 256, 781, 1024, 4000])
@pytest.mark.parametrize("repeats", [1, 10, 100, 1000])
def test_softmax(rows, columns, repeats):
    for _ in range(repeats):
        x = torch.randn(rows, columns, device="cuda")
        y = torch.empty_like(x)
        softmax[(rows,)](x, y, columns, BLOCK=triton.next_power_of_2(columns))
        torch.testing.assert_close(y, x.softmax(1))
