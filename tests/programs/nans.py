"""Makes a NaN with PyTorch's own operators, in the way that its argument names."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
mode = sys.argv[1]
x = torch.rand(64, 32, device="cuda") + 1
x[5, 7] = 0


def entropy(p):
    logs = p.log()  # makes an infinity
    return (p * logs).sum()  # multiplies it by 0


def train_with_scaler():
    model = nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10)).cuda()
    optimiser, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=2.0**24)
    for _ in range(14):
        with torch.autocast("cuda", torch.float16):
            loss = nn.functional.cross_entropy(model(x), torch.arange(64, device="cuda") % 10)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()
        print(loss.item(), norm.item(), scaler.get_scale())
    assert scaler.get_scale() < 2.0**24


if mode == "entropy":
    print(entropy(x).item())
if mode == "bfloat16":
    print(entropy(x.bfloat16()).item())
if mode == "backward":
    x.requires_grad_()
    (x * x).sqrt().sum().backward()  # has no gradient at 0
    print(x.grad.sum().item())
if mode == "graph":
    graph, given = torch.cuda.CUDAGraph(), x + 1
    entropy(given)
    with torch.cuda.graph(graph):
        result = entropy(given)
    for step in range(4):
        given.copy_(x + (step != 2))
        graph.replay()
        print(result.item())
if mode == "float8":
    print((x * 1000).to(torch.float8_e4m3fn).float().sum().item())  # overflows
if mode == "checked":
    ratio = x / x  # divides
    assert not ratio.isnan().any()
if mode == "accumulated":
    x.add_(torch.empty_like(x))  # adds to unwritten memory
    print((x * 2).sum().item())
if mode == "harmless":
    print(x.masked_fill(x < 1.5, float("-inf")).softmax(-1).sum().item())
    print(torch.where(x > 0, x * x.log(), 0).sum().item(), torch.empty(8, device="cuda").cpu().shape)
    print((torch.full((4,), float("nan"), device="cuda") * 2).sum().item())
    print(x.masked_fill(x > 1.5, float("nan")).sum().item(), torch.tensor([float("nan")]).cuda().exp().item())
    train_with_scaler()
