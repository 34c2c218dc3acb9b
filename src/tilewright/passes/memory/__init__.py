"""Tiles get addresses."""
