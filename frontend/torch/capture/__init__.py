"""Whole graphs, from `torch.compile` and `torch.export`."""
