"""A second opinion on what a kernel means: its text is run by Python itself, on a NumPy implementation of `T`.

`kernel.reference` interprets what the front end built, so it repeats the front end's mistakes. This package imports
nothing from Tilewright, and is written from docs/language.md.

    language   the names of `T`, gathered from the modules below
    launch     the grid, in which each core of each block calls the kernel's function once
    cores      what the cores of a block share, and how they wait for each other
    rewrite    the few constructs that Python cannot run as they stand
    points     the points of a `T.Parallel`, which run in lock step
    moves      copies, matmuls and reductions
    combining  scans, sorts, reducers and atomics
    tensors    strides, convolution windows, assertions and random numbers
    threads    a kernel that uses threads, which has an interpreter of its own
    tiles      `T.tile`
    memory     tensors, tiles, regions and variables
    scalars    arithmetic, with a bound on its error wherever the language leaves the rounding open
    dtypes     which type an operation is computed in, and conversions

A new operation is one function in `moves` or `tiles` that reads regions as `Number`s and writes a `Number` back.
"""

from oracle.launch import run
from oracle.memory import Result

__all__ = ["Result", "run"]
