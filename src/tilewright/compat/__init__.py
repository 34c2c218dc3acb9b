"""Importing this makes scripts written for TileLang or tilelang-ascend run here.

`import tilelang` then gives a stand-in. So do `torch_npu`, `torch.npu`, `torch.cuda` and their devices, unless the
real `torch_npu` is installed. Nothing is loaded until a script asks for it.
"""

from tilewright.compat.imports import StandInFinder

StandInFinder.install()
