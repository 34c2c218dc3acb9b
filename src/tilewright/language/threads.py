"""Threads and warps, and what else a whole launch has."""

__all__: list[str] = []
