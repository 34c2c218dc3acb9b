"""Which block and which core is running, and how the cores of a launch wait for each other.

A block is one call of the kernel's function. In a `vid` kernel it is two calls on two threads, one for each Vector
core. They share the Cube's tiles, and meet at each Cube operation, which then happens once. If the author sets
cross-core flags, the Cube is a third thread, and only those flags order the three.
"""

import threading

import numpy as np

from oracle import dtypes
from oracle.memory import CUBE, VECTOR, Buffer, Storage, atomically

PATIENCE_SECONDS = 60
_MEMORY_BYTES = 512 * 1024


class Block:
    """What the cores of one block share."""

    def __init__(self, indices, sharing_cores, poison):
        self.indices, self.poison = indices, poison
        self.cube_tiles = []
        self.credits = {}
        self._pending = None
        self.meeting = threading.Barrier(sharing_cores, lambda: self._pending(), PATIENCE_SECONDS)

    def once(self, operation):
        self._pending = operation
        self.meeting.wait()

    def credit(self, receiver, sender, flag):
        with atomically:
            return self.credits.setdefault((receiver, sender, int(flag)), threading.Semaphore(0))


class Core:
    """`name` is 0 or 1 for a Vector core, "C" for a Cube that runs apart, and None where one call does everything."""

    def __init__(self, block, name, has_own_flags, grid_barrier):
        self.block, self.name, self.has_own_flags, self.grid_barrier = block, name, has_own_flags, grid_barrier
        self._cube_tiles = 0
        self._pinned = {}

    def storage(self, size):
        return Storage(np.full(size, self.block.poison, np.uint8))

    def allocate(self, shape, dtype, home):
        size = int(np.prod(tuple(map(int, shape)))) * dtypes.bits(dtype) // 8
        tile = Buffer(shape, dtype, home, self.storage(size))
        if home != CUBE:
            return tile
        with atomically:  # the first core to get here allocates it for all
            self._cube_tiles += 1
            if len(self.block.cube_tiles) < self._cube_tiles:
                self.block.cube_tiles.append(tile)
            shared = self.block.cube_tiles[self._cube_tiles - 1]
        return shared

    def pin(self, tile, offset):
        if tile.home != CUBE:  # the bytes of pinned Cube tiles are not modelled, so they must not overlap
            tile.place_at(self._pinned.setdefault(tile.home, self.storage(_MEMORY_BYTES)), offset)


class _Running(threading.local):
    core = None


running = _Running()


def perform(operation, *buffers):
    """Runs an operation on the core that owns its operands."""
    core, homes = running.core, {buffer.home for buffer in buffers}
    if core.name is not None and not core.has_own_flags and CUBE in homes and VECTOR not in homes:
        core.block.once(operation)
    else:
        operation()


def in_scope(name):
    """Whether this thread runs the body of `with T.Scope(name)`."""
    core = running.core
    return not core.has_own_flags or (name == "C") == (core.name == "C")


def _partners():
    return (0, 1) if running.core.name == "C" else ("C",)


def set_cross_flag(pipe, flag):
    for partner in _partners():
        running.core.block.credit(partner, running.core.name, flag).release()


def wait_cross_flag(flag):
    for partner in _partners():
        if not running.core.block.credit(running.core.name, partner, flag).acquire(timeout=PATIENCE_SECONDS):
            raise TimeoutError(f"cross-core flag {flag} is never set")


def sync_all():
    running.core.grid_barrier.wait()
