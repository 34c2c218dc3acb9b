"""Instruction IR to Ascend C: one file with the kernel and its host launcher, needing only the vendor's headers."""

from tilewright.codegen.source import Source, emit_source

__all__ = ["Source", "emit_source"]
