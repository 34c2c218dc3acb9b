"""What each chip can do: its memories, pipes, units and instructions. Nothing here rewrites a kernel."""
