"""Work and data are divided among the Cube and the two Vector cores."""
