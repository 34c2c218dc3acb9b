"""The reference interpreter: the unoptimised tile IR run with NumPy, which defines what a kernel means."""

from tilewright.reference.schedule import interpret

__all__ = ["interpret"]
