"""Shipping a kernel: as a library built ahead of time, for a card, and as a PyTorch operator."""
