"""Copies and arithmetic of different loop iterations overlap."""
