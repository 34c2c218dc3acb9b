"""Tilewright: tile kernels in Python, compiled to Ascend C."""

from tilewright.errors import CompileError, KernelError, KernelWarning, ToolchainError

__version__ = "0.1.0"
__all__ = ["CompileError", "KernelError", "KernelWarning", "ToolchainError"]
