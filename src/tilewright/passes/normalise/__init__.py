"""The kernel as written becomes one that every later pass understands."""
