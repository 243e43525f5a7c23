"""Gives one of PyTorch's indexing operators, which the argument names, an index that is out of range."""

import sys

import torch
from torch.nn import functional

table = torch.ones(50, 12, device="cuda")
ids = torch.zeros(40, 30, dtype=torch.long)
ids[37, 4] = 61
ids = ids.cuda()
scores = torch.ones(1200, 50, device="cuda")
wide = torch.ones(40, 50, device="cuda")
operators = {
    "embedding": lambda: functional.embedding(ids, table),
    "cross_entropy": lambda: functional.cross_entropy(scores, ids.view(-1)),
    "gather": lambda: wide.gather(1, ids),
}
print(operators[sys.argv[1]]().sum().item())
