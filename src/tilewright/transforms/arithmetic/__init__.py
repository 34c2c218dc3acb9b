"""Expressions rewritten in the operations that the vector unit or the scalar unit has."""
