"""The two immutable IRs.

`dtypes`, `expr` and `buffer` hold values; `stmt` holds control flow and the tile operations; `instr` holds the
instructions that replace tile operations. `algebra` builds expressions, and `visit` walks and rewrites all of them.
"""
