"""What each ATen operator means, in values and tasks."""

from tilewright.backend.rules import attention, indexing, pointwise, products, random, reductions, views, windows  # noqa: F401
from tilewright.backend.rules.table import RULES, VIEWS

__all__ = ["RULES", "VIEWS"]
