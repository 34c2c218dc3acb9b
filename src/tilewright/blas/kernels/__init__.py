"""The tile kernels behind the routines. All their sizes are symbolic, so each is built once for each type."""
