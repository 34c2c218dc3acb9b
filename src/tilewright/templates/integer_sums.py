"""Refusing, from its sizes and types alone, an int8 GEMM whose sums could saturate or be rounded."""

from __future__ import annotations

from tilewright.ir.dtypes import DTYPES
from tilewright.templates.epilogues import Activation, Bias, Residual
from tilewright.templates.programs import Design

LARGEST_INT8_TERM = 128 * 128
MOST_INT8_TERMS = (2**31 - 1) // LARGEST_INT8_TERM
_EXACT_IN_FLOAT32 = 2**24


def require_exact_sums(design: Design, K: int) -> None:
    """Raises `ValueError` if some a and b of this depth would give a wrong integer."""
    if design.datatype.input != "int8":
        return
    terms, output = K // 2 if design.matmul.sparse else K, DTYPES[design.datatype.output]
    largest = terms * LARGEST_INT8_TERM
    if terms > MOST_INT8_TERMS:
        raise ValueError(
            f"a and b have K = {K}, but the Cube's int32 sum is only sure to hold {MOST_INT8_TERMS} int8 terms; "
            "multiply parts of K, and add the results in a wider type"
        )
    if output.is_float:
        return
    if design.working_type == "float32":
        if min(largest, output.limits[1]) > _EXACT_IN_FLOAT32:
            raise ValueError(
                f"a and b have K = {K}, so the epilogue, which works in float32, could round their {output} result; "
                "ask for a float output, or use integer operands and epilogues that are exact_in_integers"
            )
    elif largest > output.limits[1] and all(isinstance(e, Activation | Bias | Residual) for e in design.epilogues):
        raise ValueError(f"the sums of a and b may not fit in {output}; ask for int32, or scale them in an epilogue")
