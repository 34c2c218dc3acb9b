"""Blocks and loop iterations get the sizes that suit the chip."""
