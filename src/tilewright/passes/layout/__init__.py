"""The Cube's tiles are fitted to its fractals."""
