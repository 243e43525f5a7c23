"""Train a small network for some steps, which loads PyTorch's, cuBLAS's and cuDNN's modules, then fault in Triton.

Usage: training.py STEPS
"""

import runpy
import sys
from pathlib import Path

import torch
from torch import nn

layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(392, 10)
network = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(network.parameters())
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    labels = torch.randint(10, (4,), device="cuda")
    nn.functional.cross_entropy(network(torch.randn(4, 3, 16, 16, device="cuda")), labels).backward()
    optimizer.step()
runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "faults" / "triton_unmasked.py"))
