"""From a Python function to the tile IR.

`source` finds the function's text and `parser` walks it, with `evaluator` for expressions and `scopes` for names.
The objects of `scalars` and `tiles` stand for run-time values meanwhile, and `builder` collects the statements.
`promotion` and `widening` choose the types of arithmetic, and `function` completes and checks the kernel.
"""
