"""The stand-in card's memory, streams, events and graphs."""

import collections
import contextlib
import itertools
import threading

import torch

from tilewright.chips import get_chip

DEVICE_OFFSET = 1 << 60  # added to a host address, it gives one that the host cannot read
POISON = 0xFF  # NaN in every float type
_handles = itertools.count(0x1000)


class CardError(RuntimeError):
    """Something that would fail, hang or give wrong values on a real card."""


class Block:
    """One allocation. `bytes` is the host tensor behind it."""

    def __init__(self, size):
        with torch.inference_mode(False):
            self.bytes = torch.full((size // 32 * 32 + 32,), POISON, dtype=torch.uint8)
        self.address, self.size = self.bytes.data_ptr() + DEVICE_OFFSET, size
        self.is_freed = False

    def free(self):
        self.is_freed = True
        self.bytes.numpy().fill(POISON)

    def require_live(self):
        if self.is_freed:
            raise CardError("the device uses memory after it was freed")


class Stream:
    def __init__(self, card):
        self._card, self._queue = card, collections.deque()
        self.npu_stream = next(_handles)
        self.graph = None  # the one that is being captured
        card.streams[self.npu_stream] = self

    def enqueue(self, task):
        (self.graph.tasks if self.graph else self._queue).append(task)

    def run(self, is_far_enough=lambda: False):
        with self._card.lock:
            while self._queue and not is_far_enough():
                self._queue.popleft()()

    def synchronize(self):
        self._card.note_wait(self)
        self.run()

    def wait_event(self, event):
        self.enqueue(event.reach)

    def wait_stream(self, other):
        event = Event(self._card)
        event.record(other)
        self.wait_event(event)


class Event:
    def __init__(self, card, enable_timing=False):
        self._card, self._stream, self._time_us = card, None, None

    def record(self, stream=None):
        self._stream, self._time_us = stream or self._card.stream, None
        self._stream.enqueue(lambda: setattr(self, "_time_us", self._card.clock_us))

    def reach(self):
        self._stream.run(lambda: self._time_us is not None)

    def synchronize(self):
        self._card.note_wait(self._stream)
        self.reach()

    def elapsed_time(self, end):
        if self._time_us is None or end._time_us is None:
            raise CardError("an event's time is read before the device has reached it")
        return (end._time_us - self._time_us) / 1000


class Graph:
    def __init__(self, card):
        self._card, self.tasks, self.handle = card, [], next(_handles)

    def replay(self):
        for task in self.tasks:
            self._card.stream.enqueue(task)


class Card:
    """`name` is what the card calls itself, and may be set. `calls` counts the ACL calls, launches and waits."""

    def __init__(self, name):
        self.name = name
        self.calls = collections.Counter()
        self.clock_us = 0.0
        self.streams, self.blocks = {}, []
        self.lock = threading.RLock()
        self.default_stream = Stream(self)
        self._current = threading.local()
        self._may_wait = True

    @property
    def chip(self):
        return get_chip(self.name)

    @property
    def stream(self):
        return getattr(self._current, "stream", self.default_stream)

    @property
    def is_capturing(self):
        return any(stream.graph for stream in self.streams.values())

    @contextlib.contextmanager
    def on_stream(self, stream):
        before, self._current.stream = self.stream, stream
        try:
            yield
        finally:
            self._current.stream = before

    @contextlib.contextmanager
    def capture(self, graph, stream=None):
        """As `torch.npu.graph`, which waits for the device and then captures on a stream of its own."""
        self.synchronize()
        stream = stream or Stream(self)
        stream.graph = graph
        try:
            with self.on_stream(stream):
                yield
        finally:
            stream.graph = None

    @contextlib.contextmanager
    def never_waiting(self):
        """Within this block, a transfer to the host or any other wait for the device raises `CardError`."""
        self._may_wait = False
        try:
            yield
        finally:
            self._may_wait = True

    def note_wait(self, stream):
        self.calls["wait"] += 1
        if stream.graph:
            raise CardError("the host waits for a stream that is being captured")
        if not self._may_wait:
            raise CardError("the host waits for the device")

    def synchronize(self):
        for stream in list(self.streams.values()):
            stream.synchronize()

    def allocate(self, size):
        self.blocks.append(block := Block(size))
        return block

    def block_at(self, address):
        for block in reversed(self.blocks):
            if 0 <= address - block.address <= block.size:
                return block
        raise CardError(f"a kernel is given {address:#x}, which is not device memory")
