"""One kernel becomes several, which are lowered apart and run in turn within one launch."""
