"""Locks for the little state that threads share while they compile and build."""

from __future__ import annotations

import os
import threading


def lasting_lock() -> threading.Lock:
    """A lock for the life of the process. A fork waits for it, so that no child inherits it held."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
