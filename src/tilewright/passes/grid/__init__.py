"""The grid's blocks are laid on the chip's cores."""
