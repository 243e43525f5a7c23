"""Launches a Triton kernel as often as the argument says. The last launch is given too few weights."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scale(values, weights, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(values + at, tl.load(values + at) * tl.load(weights + at))


count = int(sys.argv[1])
values = torch.ones(128, device="cuda")
for launch in range(1, count + 1):
    scale[(1,)](values, torch.empty(96 if launch == count else 128, device="cuda"), BLOCK=128)
torch.cuda.synchronize()
