"""Reads past the end of a table of the given number of GiB, through an index that comes from the host."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def look_up(out, table, ids, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(table + tl.load(ids + at)))


table = torch.ones(int(sys.argv[1]) << 28, device="cuda")
ids = torch.tensor([*range(127), 1 << 40], device="cuda")
out = torch.empty(128, device="cuda")
look_up[(1,)](out, table, ids, BLOCK=128)
print(out.sum().item())
