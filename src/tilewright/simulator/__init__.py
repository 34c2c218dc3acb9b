"""A CPU simulator of the Ascend C basic API, which checks what it runs.

`include/` is the API that kernels compile against, `native/` is the core, and the Python here builds and calls both.
"""

from tilewright.simulator.findings import SourceNames
from tilewright.simulator.library import Library, Memory, build
from tilewright.simulator.program import build_program
from tilewright.simulator.timer import Timer
from tilewright.simulator.toolchain import ToolchainReport, toolchain_report

__all__ = ["Library", "Memory", "SourceNames", "Timer", "ToolchainReport", "build", "build_program", "toolchain_report"]
