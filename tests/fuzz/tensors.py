"""Kernels on views with gaps, and kernels that cut an image into the windows of a convolution."""

import dataclasses
import random
from dataclasses import dataclass

import numpy as np
from fuzz.edges import Edge
from fuzz.matmuls import Matmul
from fuzz.mixtures import Mixture
from fuzz.program import Tensor, Writer, text
from fuzz.sweeps import Sweep


@dataclass
class View(Tensor):
    """Its elements lie `steps` apart, among bytes that are NaN or -1. `strides` says so, in numbers or symbols."""

    steps: tuple = ()
    strides: tuple = ()

    def annotation(self):
        return f"T.StridedTensor({text(self.shape)}, {text(self.strides)}, {self.dtype!r})"

    def stored(self, values):
        count = sum(size * step for size, step in zip(values.shape, self.steps, strict=True)) + 1
        memory = np.full(count * values.itemsize, 0xFF, np.uint8).view(values.dtype)
        view = np.lib.stride_tricks.as_strided(memory, values.shape, [step * values.itemsize for step in self.steps])
        view[...] = values
        return view


class Strided:
    """Another family's kernel, in which most tensors have padded, permuted or stepped axes."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(f"strides {seed}")

    def program(self):
        program = self.rng.choice([Edge, Matmul, Mixture, Sweep])(self.seed).program()
        program.refusals |= {"a view of a strided tensor": "has strides, so it cannot be seen"}
        for name, tensor in program.tensors.items():
            is_plain = tensor.shape and not tensor.is_repacked and "float8" not in tensor.dtype
            if is_plain and not name.startswith("Work") and self.rng.random() < 0.8:
                program.tensors[name] = self.view(name, tensor, program.sizes)
        return program

    def view(self, name, tensor, sizes):
        axes, steps, step = list(range(len(tensor.shape))), {}, self.rng.choice([1, 1, 1, 1, 2, 3])
        if self.rng.random() < 0.25:
            self.rng.shuffle(axes)
        for axis in reversed(axes):
            steps[axis] = step
            step = step * max(sizes.get(tensor.shape[axis], tensor.shape[axis]), 1) + self.rng.choice([0, 1, 5, 16, 64])
        strides = dict(steps)
        for axis in axes:
            if self.rng.random() < (0.1 if steps[axis] == 1 else 0.5):
                strides[axis] = f"{name}_stride_{axis}"
                sizes[strides[axis]] = steps[axis]
        in_order = (tuple(each[axis] for axis in sorted(axes)) for each in (steps, strides))
        return View(*dataclasses.astuple(tensor), *in_order)


class Convolution(Writer):
    def program(self):
        size, stride, dilation, pad = self.pick(1, 2, 3), self.pick(1, 1, 2, 3), self.pick(1, 1, 2), self.pick(0, 1, 3)
        suits_load_3d = self.chance(0.5)
        dilation = 1 if suits_load_3d else dilation
        reach = (size - 1) * dilation + 1
        batch, height, width = self.pick(1, 2), reach + self.pick(0, 2, 5), reach + self.pick(0, 3, 18)
        depth, rows, columns = self.pick(3, 8, 16, 32, 48), self.pick(16, 32, 48), self.pick(16, 32)
        if suits_load_3d:
            counts = self.pick(8, 12), self.pick(8, 12, 20)
            height, width = (max((count - 1) * stride + reach - 2 * pad, reach) for count in counts)
            depth, rows = self.pick(16, 64, 64), self.pick(16, 16, 32)
        pixels = batch * ((height + 2 * pad - reach) // stride + 1) * ((width + 2 * pad - reach) // stride + 1)
        blocks, steps = min(-(-pixels // rows), 4), -(-size * size * depth // columns)
        dtype = self.pick("float16", "float16", "float32", "bfloat16")
        symbolic = 0 if suits_load_3d else 0.3
        image = (
            self.size("N", batch, symbolic),
            self.size("H", height, symbolic),
            self.size("W", width, symbolic),
            depth,
        )
        self.tensors |= {"X": Tensor(image, dtype, -3, 3), "Filters": Tensor((size * size * depth, 16), dtype, -3, 3)}
        self.tensors |= {"Y": Tensor((blocks * rows, 16), "float32"), "Bits": Tensor((blocks, 32), "int32", -99, 99)}
        self.declare("windows", "shared", (rows, columns), dtype)
        self.declare("filters", "shared", (columns, 16), dtype)
        self.declare("acc", "fragment", (rows, 16), "float32")
        self.emit("T.clear(acc)")
        with self.under(f"for k in T.Pipelined({steps}, num_stages={self.pick(0, 2, 3)}):"):
            self.emit(f"T.im2col(X, windows, bx, k, {size}, {stride}, {dilation}, {pad})")
            if self.chance(0.25):
                with self.under(f"for i, j in T.Parallel({rows}, {columns}):"):
                    self.emit("windows[i, j] = T.copysign(T.fmod(windows[i, j], 2), -1)")
            self.emit(f"T.copy(Filters[k * {columns}, 0], filters)")
            self.emit("T.gemm(windows, filters, acc)")
            if self.chance(0.3):
                self.emit(self.pick(f"T.assume(k < {steps})", f"T.device_assert({self.control()} + k < {steps + 4})"))
        self.emit(f"T.copy(acc, Y[bx * {rows}, 0])")
        with self.under("for i in T.Parallel(32):"):
            self.emit(f"Bits[bx, i] = T.{self.pick('popcount', 'clz', 'likely')}(Bits[bx, i])")
        return self.finish(f"with T.Kernel({blocks}, threads=128) as bx:")
