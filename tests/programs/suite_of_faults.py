"""A test suite with an underrun, a NaN and a race, none of which crashes, and with a test that is right."""

import cupy
import torch
import triton
import triton.language as tl

SWAP = r"""
extern "C" __global__ void swap(float *out) {
  __shared__ float tile[128];
  tile[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = tile[127 - threadIdx.x];
}"""


@triton.jit
def shifted(x, out, SHIFT: tl.constexpr):
    at = tl.arange(0, 128)
    value = tl.load(x + at - SHIFT)
    tl.store(out + at, value / value)


def run(x, shift):
    out = torch.empty_like(x)
    shifted[(1,)](x, out, shift)
    return out


def test_right():
    assert run(torch.ones(128, device="cuda"), 0).sum().item() == 128


def test_underrun():
    run(torch.ones(128, device="cuda"), 1)


def test_nan():
    assert run(torch.zeros(128, device="cuda"), 0).sum().item() == 128


def test_race():
    cupy.RawKernel(SWAP, "swap")((1,), (128,), (cupy.zeros(128, cupy.float32),))
