"""The Cube is kept busy from one block to the next."""
