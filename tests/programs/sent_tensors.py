"""Sends CUDA tensors to a worker: one that both go on using, and many that the sender drops at once."""

import torch
import torch.multiprocessing as mp
from torch.multiprocessing.reductions import StorageWeakRef


def work(kept, tensors, answers):
    for _ in range(100):
        answers.put(tensors.get()[-1].item())
    kept += 1
    torch.cuda.synchronize()


if __name__ == "__main__":
    context = mp.get_context("spawn")
    kept, tensors, answers = torch.ones(10, device="cuda"), context.SimpleQueue(), context.SimpleQueue()
    worker = context.Process(target=work, args=(kept, tensors, answers))
    worker.start()
    sent = []
    for n in range(100):
        tensor = torch.full((1000,), float(n), device="cuda")
        sent.append(StorageWeakRef(tensor.untyped_storage()))
        tensors.put(tensor)
    total = sum(answers.get() for _ in range(100))
    worker.join()
    tensors.put(kept)  # sending is when the sender collects what has been released
    print(total, kept.sum().item(), "released" if all(one.expired() for one in sent[:-1]) else "kept")
