"""Compiling a kernel for a caller, and binding the caller's arrays to it."""
