"""Loops over elements become operations on whole tiles."""
