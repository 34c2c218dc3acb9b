"""Rewrites that several passes share. The interpreter uses `spaces` and `cores`: they settle what a kernel means."""
