"""Meets a bug in code that is installed or generated. The argument names the function that does so."""

import sys

import torch


def wrap():
    import tiny_kernels

    before, logits, after = (torch.zeros(36000, 65536, dtype=torch.int8, device="cuda") for _ in range(3))
    return tiny_kernels.first_columns(logits), before, after


def narrow_wrap():
    import tiny_kernels

    values, numbers = torch.ones(40000, device="cuda"), torch.tensor([3, 300], dtype=torch.int16, device="cuda")
    return tiny_kernels.sum_blocks(values, numbers)


def empty():
    import tiny_kernels

    nothing = torch.ones(0, 8, device="cuda")
    return tiny_kernels.doubled(nothing)


def backward():
    import tiny_kernels

    weights = torch.ones(1000, device="cuda", requires_grad=True)
    scaled = tiny_kernels.Double.apply(weights)
    scaled.sum().backward()


def lock():
    import tiny_kernels

    flags = torch.ones(4000, dtype=torch.int32, device="cuda")
    flags[2] = 0
    return tiny_kernels.count(flags)


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.ones(50, 8))

    def forward(self, ids):
        rows = self.table[ids]
        return rows.sin() + 1


def compiled():
    ids = torch.zeros(4, 16, dtype=torch.long)
    ids[2, 5] = 61
    return torch.compile(Lookup().cuda())(ids.cuda())


def f_string():
    import cupy

    kind = "double"
    code = f"""
    extern "C" __global__ void sample(const {kind} *signal, const float *times, {kind} *out) {{
      out[threadIdx.x] = signal[(int)(times[threadIdx.x] * 10.f)];
    }}"""
    signal, times, out = cupy.ones(100), cupy.asarray([0.5] * 7 + [12.25] + [0.5] * 24, "float32"), cupy.ones(32)
    cupy.RawKernel(code, "sample")((1,), (32,), (signal, times, out))
    return out.get()


result = globals()[sys.argv[1]]()
torch.cuda.synchronize()
