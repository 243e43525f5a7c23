"""Correct programs that lean on PyTorch's pool. Each prints what must be the same under guards."""

import json
import sys

import torch

MIB = 1 << 20


def model():
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()) for _ in range(12)]
    return torch.nn.Sequential(*layers).cuda()


def sizes():
    """Size a cache as vLLM does: from the peak of a trial run, and the memory that is used outside PyTorch."""

    def outside_pytorch():
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    network = model()
    network(torch.ones(8, 1024, device="cuda"))  # which loads the libraries
    before, weights = outside_pytorch(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.no_grad():
        network(torch.ones(65536, 1024, device="cuda"))
    peak = torch.cuda.memory_stats()["allocated_bytes.all.peak"]
    return {"weights": weights // MIB, "peak": peak // MIB, "outside": (outside_pytorch() - before) // MIB}


def own_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = torch.ones(1000, device="cuda")
    outside = torch.ones(1000, device="cuda")
    spans = [range(one["address"], one["address"] + one["total_size"]) for one in pool.snapshot()]
    return [any(tensor.data_ptr() in span for span in spans) for tensor in (inside, outside)]


def out_of_memory():
    try:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return torch.arange(5000, device="cuda").flip(0).unique().sum().item()


def graph_trees():
    """Train through a graph break and two shapes, so that the graphs branch and share their pool."""
    torch._inductor.config.compile_threads = 1
    first, second = model()[:2]

    @torch.compile(mode="reduce-overhead", dynamic=False)
    def forward(x, is_long):
        x = first(x)
        torch._dynamo.graph_break()
        return (second(x) if is_long else x).square().mean()

    losses = []
    for step in range(12):
        torch.compiler.cudagraph_mark_step_begin()
        first.zero_grad(), second.zero_grad()
        loss = forward(torch.full((64, 1024), step / 10, device="cuda"), step % 3 > 0)
        loss.backward()
        losses += [round(loss.item(), 5), round(first[0].bias.grad.sum().item(), 5)]
    recorded = torch._inductor.cudagraph_trees.get_container(0).tree_manager.roots
    return losses, sum(map(len, recorded.values()))


def side_streams():
    side, total = torch.cuda.Stream(), torch.zeros((), device="cuda")
    for step in range(700):
        batch = torch.full((1 << 16,), float(step), device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000)
            total += batch.mean()
        batch.record_stream(side)
    torch.cuda.synchronize()
    return total.item()


print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
