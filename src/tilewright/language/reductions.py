"""Scans, reducers and the operations that rank a row."""

__all__: list[str] = []
