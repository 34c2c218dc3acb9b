"""Kernels that do anything in any order to a few tiles, on both kinds of core, under random control flow.

Each block reads anything of the inputs but only its own rows of the output, so no kernel has a race of its own.
"""

from fuzz.program import FLOATS, INTEGERS, Tensor, Writer

PLANES = 3
_MACRO = """@T.macro
def lift(dst, src, floor, is_twice=False):
    floor = T.min(floor, 4)
    if is_twice:
        floor = floor * 2
    T.tile.max(dst, src, floor)"""


class Mixture(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.style = self.pick("gpu", "gpu", "threads", "vid")
        self.cube = self.chance(0.5)
        self.dtype = self.pick("float32", self.pick(*FLOATS), self.pick(*FLOATS, *INTEGERS))
        self.operand = self.pick("float16", "float16", *FLOATS, "int8")
        self.sum = "int32" if self.operand == "int8" else "float32"
        self.rows = self.pick(16, 16, 32, 24, 7, 64) if self.cube else self.pick(1, 3, 8, 16, 33, 64)
        self.columns = self.pick(16, 32, 64, 48, 20, 128) if self.cube else self.pick(1, 8, 16, 64, 5, 72, 256)
        count = self.rng.randint(2, 5)
        if self.chance(0.1):  # so that UB is tight
            self.rows, self.columns = self.pick((64, 128), (48, 160), (32, 200), (96, 96))
        self.depth = self.pick(16, 32, 64, 24)
        self.tall = self.rows * (2 if self.style == "vid" else 1)
        self.blocks = self.pick(1, 2, 3, 3, 23, 45) if self.rows * self.columns < 2000 else self.pick(1, 2, 3, 21)
        self.tiles = [f"t{n}" for n in range(count)]
        self.leaves = False  # whether `break` is allowed here

    def program(self):
        rows, columns, depth, tall, dtype = self.rows, self.columns, self.depth, self.tall, self.dtype
        height = self.size("H", max(self.blocks * tall - self.pick(0, 0, 1, tall // 2), 1), 0.25)
        width = self.size("W", max(3 * columns - self.pick(0, 0, 3), 1), 0.1)
        length = 3 * depth - self.pick(0, 0, 3)
        self.tensors |= {
            "X": Tensor((height, width), dtype if self.chance(0.8) else self.pick(*FLOATS, *INTEGERS)),
            "Y": Tensor((PLANES, height, width), dtype),
            "Total": Tensor((rows, columns), dtype),
        }
        kind = "ub" if self.style != "gpu" and self.chance(0.5) else self.pick("shared", "shared", "fragment")
        for tile in self.tiles:
            self.declare(tile, kind, (rows, columns), dtype)
        self.declare("turned", kind, (columns, rows), dtype)
        self.declare("other", kind, (rows, columns), self.pick(*FLOATS, *INTEGERS))
        self.declare("ring", kind, (2, rows, columns), dtype)
        self.declare("down", kind, (rows,), dtype)
        self.declare("across", kind, (columns,), dtype)
        self.declare("mask", kind, (-(-rows * columns // 8),), "uint8")
        if self.cube:
            self.tensors["A"] = Tensor((height, length), self.operand, -2, 2)
            self.tensors["B"] = Tensor((3 * max(depth, columns),) * 2, self.operand, -2, 2)
            self.tensors["Bias"] = Tensor((columns,), self.sum)
            self.declare("a", "shared", (tall, depth), self.operand)
            self.declare("b", "shared", (depth, columns), self.operand)
            self.declare("bt", "shared", (columns, depth), self.operand)
            self.declare("p", "shared", (tall, columns), self.operand)
            self.declare("w", "shared", (columns, columns), self.operand)
            self.declare("narrow", "shared", (rows, columns), self.operand)
            self.declare("acc", "fragment", (tall, columns), self.sum)
        self.emit("count = T.alloc_var('int32', init=0)")
        self.emit(f"top = bx * {tall}" + (f" + vid * {rows}" if self.style == "vid" else ""))
        self.statements(self.rng.randint(2, 6))
        for tile in sorted(self.defined & set(self.tiles))[:2] or [self.load()]:
            self.emit(f"T.copy({tile}, Y[{self.rng.randrange(PLANES)}, top, {self.left()}])")
        if self.chance(0.6):  # nothing is dead, which shows more faults but leaves the passes less room
            self.show_all()
        return self.finish(
            {
                "gpu": f"with T.Kernel({self.blocks}, threads=128) as bx:",
                "threads": f"with T.Kernel({self.blocks}, threads={self.pick(1, 2, 2)}, is_npu=True) as bx:",
                "vid": f"with T.Kernel({self.blocks}, is_npu=True) as (bx, vid):",
            }[self.style]
        )

    def show_all(self):
        rows, columns = self.rows, self.columns
        self.tensors["Shown"] = Tensor((len(self.tiles) + 3, self.blocks * self.tall, columns), self.dtype)
        places = dict.fromkeys(self.tiles, "top, 0") | {"down": f"top:top + {rows}, 0", "across": f"top, 0:{columns}"}
        for plane, (tile, place) in enumerate({**places, "acc": f"bx * {self.tall}, 0"}.items()):
            if tile in self.defined:
                self.emit(f"T.copy({tile}, Shown[{plane}, {place}])")

    def statements(self, count):
        weights = {self.load: 4, self.store: 4, self.parallel: 4, self.tile_op: 2, self.reduce: 2, self.region: 1.5}
        weights |= {self.row_loop: 1, self.scalar: 1, self.part_in: 1, self.part_out: 1, self.shifted: 1}
        weights |= {self.transpose: 0.6, self.convert: 0.6, self.rotate: 0.8, self.by_hand: 0.3}
        weights |= {self.flat: 0.4, self.local_tile: 0.5, self.forward: 0.5, self.scale_and_add: 0.7}
        weights |= {self.macro: 0.6, self.overshoot: 0.6}
        if self.dtype in ("float32", "int32", "int16"):
            weights[self.atomic] = 0.5
        if self.dtype[-2:] in ("16", "32"):
            weights[self.masked] = 0.8
        if len(self.loops) < 3:
            weights |= {self.loop: 6 - 2 * len(self.loops), self.branch: 3}
        if self.leaves:
            weights[self.leave] = 0.6
        if self.cube:
            weights |= {self.product: 4, self.chain: 2, self.take: 5, self.steered: 1.5 * (self.style != "vid")}
        self.some(weights, count)

    # Indices and operands

    def step(self):
        """An index from 0 to 2."""
        choices = [str(self.rng.randrange(3)), f"{self.control()} % 3", "count % 3"]
        choices += [f"({var} + {self.rng.randrange(3)}) % 3" for var in self.loops * 3]
        return f"({self.pick(*choices)})"

    def left(self):
        return f"{self.step()} * {self.columns}"

    def condition(self):
        choices = [f"{self.control()} > 1", "bx % 2 == 0", "count < 2"]
        choices += [f"Y[{self.step()}, bx * {self.tall}, 1] > 0"] * (self.style != "vid")
        choices += [line for var in self.loops for line in (f"{var} % 2 == 1", f"{var} == 0", f"{var} < 3")]
        if not (self.style == "vid" and self.cube) and (ready := sorted(self.defined & set(self.tiles))):
            choices += [f"{self.pick(*ready)}[{self.rng.randrange(self.rows)}, 0] > 2"] * (4 if self.cube else 1)
        return self.pick(*choices)

    def source_tile(self):
        ready = sorted(self.defined & set(self.tiles))
        if len(ready) < 2 and (not ready or self.chance(0.5)):
            return self.load(self.pick(*(tile for tile in self.tiles if tile not in ready)))
        return self.pick(*ready)

    def target_tile(self):
        tile = self.pick(*self.tiles)
        self.defined.add(tile)
        return tile

    def extent(self, full):
        """A length of at most `full`, which may be known only at run time and may then be 0."""
        return self.pick(full, self.rng.randint(1, full), f"T.min({self.control()} * {-(-full // 3)}, {full})")

    def points(self):
        return self.under(f"for i, j in T.Parallel({self.rows}, {self.columns}):", always=True)

    # Copies

    def load(self, tile=None):
        where = "X[top" if self.chance(0.8) else f"Y[{self.step()}, top"
        tile, pad = tile or self.target_tile(), ", pad_value=3" if self.chance(0.15) else ""
        self.defined.add(tile)
        self.emit(f"T.copy({where}, {self.left()}], {tile}{pad})")
        return tile

    def store(self):
        self.emit(f"T.copy({self.source_tile()}, Y[{self.step()}, top, {self.left()}])")

    def window(self):
        """A part of the block's rows of a tensor, and a part of a tile that is as large."""
        height, width, left = self.extent(self.rows), self.extent(self.columns), self.rng.randrange(self.columns + 1)
        row = self.rng.randint(0, self.rows - height) if isinstance(height, int) else 0
        column = self.pick(0, self.rng.randint(0, self.columns - width)) if isinstance(width, int) else 0
        step = self.pick(1, 1, 1, 2)
        outer = f"top:top + {height}, {left}:{left} + {width} * {step}:{step}"
        return outer, f"{row}:{row} + {height}, {column}:{column} + {width}"

    def part_in(self):
        outer, inner = self.window()
        self.emit(f"T.copy(X[{outer}], {self.source_tile()}[{inner}])")

    def part_out(self):
        outer, inner = self.window()
        self.emit(f"T.copy({self.source_tile()}[{inner}], Y[{self.step()}, {outer}])")

    def forward(self):
        """From one tensor straight to another."""
        box = f"top:top + {self.rows}, {(left := self.left())}:{left} + {self.columns}"
        self.emit(f"T.copy({self.pick('X[', f'Y[{self.step()}, ')}{box}], Y[{self.step()}, {box}])")

    def atomic(self):
        self.emit(f"T.atomic_add(Total[0, 0], {self.source_tile()})")

    def boxes(self, count):
        """Regions of a tile that have one shape, and may overlap."""

        def span(length, full):
            step = self.pick(1, 1, 2) if 2 * length <= full else 1
            room = full - (length - 1) * step - 1
            start = self.pick(0, self.rng.randint(0, room), f"T.min({self.step()}, {room})")
            return f"{start}:{start} + {(length - 1) * step + 1}:{step}"

        height, width = (self.pick(full, self.rng.randint(1, full)) for full in (self.rows, self.columns))
        return [f"[{span(height, self.rows)}, {span(width, self.columns)}]" for _ in range(count)]

    def region(self):
        a, b, c = (self.source_tile() + box for box in self.boxes(3))
        self.emit(self.pick(f"T.copy({a}, {b})", f"T.tile.max({a}, {b}, {c})", f"T.fill({a}, 2)"))

    def transpose(self):
        source = self.source_tile()
        self.emit(self.pick(f"T.tile.transpose(turned, {source})", f"T.copy({source}, turned, transpose=True)"))
        with self.points():
            self.emit(f"{self.target_tile()}[i, j] = turned[{self.pick('j', f'{self.columns - 1} - j')}, i]")

    def convert(self):
        self.emit(f"T.copy({self.source_tile()}, other)")
        self.emit(self.pick("T.copy(other, {})", "T.tile.cast({}, other, 'CAST_RINT')").format(self.target_tile()))

    def rotate(self):
        if "ring" not in self.defined:
            self.emit("T.clear(ring)")
            self.defined.add("ring")
        source = self.pick(self.source_tile(), f"X[top, {self.left()}]")
        self.emit(f"T.copy({source}, ring[{self.step()} % 2, :, :])")
        self.emit(f"T.copy(ring[{self.step()} % 2, :, :], {self.target_tile()})")

    def local_tile(self):
        name = self.fresh("local")
        self.declare(name, "shared", (self.rows, self.columns), self.dtype)
        self.emit(f"T.copy(X[top, {self.left()}], {name})")
        self.emit(f"T.tile.min({(tile := self.source_tile())}, {tile}, {name})")

    # Vector work

    def parallel(self):
        operands = [f"{self.source_tile()}[i, j]" for _ in range(2)]
        operands += [element for element in ("down[i]", "across[j]") if element[:-3] in self.defined]
        if self.chance(0.2):
            operands += [f"Y[{self.step()}, top + i, j + {self.pick(0, 1, self.columns)}]"]
        guard = self.pick(None, None, None, "i > j", f"j < {self.columns // 2 + 1}", f"{operands[0]} > 0")
        target = self.source_tile() if guard else self.target_tile()
        with self.points(), self.under(guard and f"if {guard}:"):
            self.emit(f"{target}[i, j] = {self.value(operands, self.dtype)}")

    def shifted(self):
        """A tile is written from other points of itself or of another."""
        source = self.source_tile()
        row = self.pick("i", f"{self.rows - 1} - i", "T.max(i - 1, 0)", "i // 2", "0")
        column = self.pick("j", f"(j + 1) % {self.columns}", f"T.min(j + 8, {self.columns - 1})", "j // 2", "0")
        with self.points():
            self.emit(f"{self.target_tile()}[i, j] = {source}[{row}, {column}]")

    def tile_op(self):
        a, b = self.source_tile(), self.source_tile()
        forms = [f"max({{}}, {a}, {b})", f"min({{}}, {a}, 2)", f"mul({{}}, {a}, 1)", "fill({}, 3)"]
        forms += [f"relu({{}}, {a})", f"clamp({{}}, {a}, 1, 5)", f"max({{}}, {a}, {b}[0, 0])"]
        for name, axis in (("down", 1), ("across", 0)):
            forms += [f"broadcast({{}}, {name}, axis={axis})"] * (name in self.defined)
        self.emit("T.tile." + self.pick(*forms).format(self.target_tile()))

    def macro(self):
        """Its last argument may be an element that it overwrites."""
        self.prelude = [_MACRO]
        target, source = (self.source_tile() + box for box in self.boxes(2))
        floor = self.pick(2, f"T.max({self.source_tile()}[0, 0], 0)")
        self.emit(f"lift({target}, {source}, {floor}, is_twice={self.chance(0.5)})")

    def overshoot(self):
        """A run-time slice that may pass the end of its axis, and stops there."""
        rows, columns = (self.pick(":", f":{self.control()} * {size // 2 + 1}") for size in (self.rows, self.columns))
        a, b = (f"{self.source_tile()}[{rows}, {columns}]" for _ in range(2))
        self.emit(self.pick(f"T.fill({a}, 2)", f"T.copy({a}, {b})", f"T.tile.min({a}, {a}, {b})"))

    def scale_and_add(self):
        tile, other = self.source_tile(), self.source_tile()
        self.emit(f"T.tile.mul({tile}, {tile}, {self.pick(2, 2, other)})")
        addend = self.load(self.pick(*(each for each in self.tiles if each != tile))) if self.chance(0.6) else other
        self.some({self.load: 1, self.store: 1}, self.pick(0, 0, 0, 1))
        self.emit(f"T.tile.add({tile}, {tile}, {addend})")
        self.emit(f"T.tile.clamp({tile}, {tile}, 0, 9)")

    def masked(self):
        a, b = self.source_tile(), self.source_tile()
        self.emit(f"T.tile.compare(mask, {a}, {self.pick(b, 2)}, {self.pick('LT', 'EQ', 'GE', 'NE')!r})")
        self.emit(f"T.tile.select({self.target_tile()}, mask, {b}, {self.pick(a, 4)})")

    def flat(self):
        """Work that sees a tile as one run of elements."""
        a, b, count = self.source_tile(), self.source_tile(), self.rows * self.columns
        if self.chance(0.5):
            self.emit(f"T.tile.max({a}, {a}, {b}, {self.extent(count)})")
        else:
            self.emit(f"{(name := self.fresh('run'))} = T.reshape({a}, ({count},))")
            self.emit(f"T.fill({name}[{(start := self.rng.randrange(count))}:{self.rng.randint(start + 1, count)}], 1)")

    def reduce(self, source=None):
        name, dim = self.pick(("down", 1), ("down", 1), ("across", 0))
        merges = name in self.defined and self.chance(0.5)
        op = self.pick("max", "min", "absmax", *([] if merges or source else ["sum", "sum"]))
        self.emit(f"T.reduce_{op}({source or self.source_tile()}, {name}, dim={dim}, clear={not merges})")
        self.emit(f"T.tile.min({name}, {name}, 9)") if op == "sum" else None
        self.defined.add(name)
        if self.chance(0.3):
            where = f"top:top + {self.rows}, 0" if dim else f"top, 0:{self.columns}"
            self.emit(f"T.copy({name}, Y[{self.step()}, {where}])")

    def row_loop(self):
        tile = self.source_tile()
        scalar = "down[r]" if "down" in self.defined else f"{self.source_tile()}[r, 0]"
        other = self.pick(scalar, scalar, f"{self.source_tile()}[{self.pick('r', 'T.max(r - 1, 0)', 0)}, :]")
        with self.under(f"for r in T.serial({self.extent(self.rows)}):"):
            self.emit(f"T.tile.min({tile}[r, :], {tile}[r, :], {other})")

    def scalar(self):
        element = f"[{self.rng.randrange(self.rows)}, {self.rng.randrange(self.columns)}]"
        tile, other = self.source_tile(), f"{self.source_tile()}[0, {self.step()} % {self.columns}]"
        own = f"Y[{self.step()}, top, {self.step()}]"
        self.emit(
            self.pick("count += 1", "count += 1", f"{tile}{element} = {self.pick(other, own)}", f"{own} = {other}")
        )

    def by_hand(self):
        """Synchronisation of the author's own, which is never enough by itself."""
        if self.style == "gpu" or self.chance(0.3):
            self.emit("T.sync_threads()" if self.style == "gpu" else "T.barrier_all()")
            return
        flag = f"{self.pick(('mte2', 'v'), ('v', 'mte3'), ('mte3', 'mte2'), ('v', 'mte2'))}"[1:-1]
        flag += f", {self.rng.randrange(3)}"
        self.emit(f"T.set_flag({flag})")
        self.some({self.load: 1, self.store: 1, self.tile_op: 1}, 1)
        self.emit(f"T.wait_flag({flag})")

    # Control flow

    def loop_header(self):
        var, start = self.fresh("k"), self.pick(0, 0, 0, 1, self.control())
        stop = self.pick(0, 1, 2, 3, 5, 11) if not self.loops else self.pick(0, 1, 2, 3, 4)
        stop = stop if self.chance(0.7) else self.pick(self.control(), "bx % 3", "count % 4")
        forms = [f"T.Pipelined({start}, {stop}, num_stages={self.rng.randint(1, 4)})"] * 4
        forms += [f"T.serial({start}, {stop})"] * 2 + [f"range({start}, {stop}, 2)", f"range({stop}, {start}, -1)"]
        return var, f"for {var} in {self.pick(*forms)}:"

    def loop(self):
        var, header = self.loop_header()
        form = self.pick(*["for"] * 8, "while", "unrolled")
        if form == "while":
            self.emit(f"{var} = T.alloc_var('int32', init=0)")
            header = f"while {var} < {self.control()}:"
        outer, self.leaves = self.leaves, form != "unrolled"
        self.loops.append(var)
        with self.under(f"for {var} in [0, 2]:" if form == "unrolled" else header):
            if form == "while":
                self.emit(f"{var} += 1")
            if self.chance(0.6):  # so that some tiles are an iteration's own
                self.defined.clear()
            self.statements(self.rng.randint(1, 5 - len(self.loops)))
        self.loops.pop()
        self.leaves = outer

    def branch(self):
        with self.under(f"if {self.condition()}:"):
            self.statements(self.rng.randint(1, 2))
        if self.chance(0.4):
            with self.under("else:"):
                self.statements(self.rng.randint(1, 2))

    def leave(self):
        with self.under(f"if {self.condition()}:"):
            self.emit(self.pick("break", "continue"))

    # Cube work

    def multiply(self, init=False):
        turned = self.chance(0.3)
        if "a" not in self.defined or self.chance(0.8):
            self.emit(f"T.copy(A[bx * {self.tall}, {self.step()} * {self.depth}], a)")
            self.defined.add("a")
        self.emit(f"T.copy(B[{self.step()} * {self.depth}, {self.left()}], {'bt' if turned else 'b'})")
        bias = ", bias=Bias" if init and self.chance(0.3) else ""
        self.emit(f"T.gemm_v0(a, {'bt, acc, transpose_B=True' if turned else 'b, acc'}, init={init}{bias})")

    def product(self):
        form = self.pick("loop", "loop", "once", "more" if "acc" in self.defined else "once")
        if form == "loop":
            self.emit("T.clear(acc)")
            var, header = self.loop_header()
            self.loops.append(var)
            with self.under(header):
                self.multiply(self.pick(False, False, False, f"{var} == 1"))
            self.loops.pop()
        else:
            self.multiply(init=form == "once")
        self.defined.add("acc")

    def steered(self):
        """Products that a value in a tile, or in the output, decides on."""
        if "acc" not in self.defined:
            self.product()
        tile = self.source_tile()
        if self.chance(0.5):
            self.emit(f"T.copy({tile}, Y[0, top, 0])")
        with self.under(f"if {self.pick(f'{tile}[{self.rows - 1}, 0]', 'Y[0, top, 0]')} > 0:"):
            self.multiply()

    def chain(self):
        """A product whose left operand the Vector cores make."""
        tile = self.source_tile()
        direct = self.style == "gpu" and self.chance(0.4)
        with self.points():
            self.emit(f"{'p' if direct else 'narrow'}[i, j] = T.max(T.min(T.cast({tile}[i, j], 'float32'), 4), -4)")
        if not direct:
            self.emit(f"T.copy(narrow, p{self.own_rows()})")
        self.emit(f"T.copy(B[{self.left()}, 0], w)")
        self.emit(f"T.gemm_v0(p, w, acc, init={'acc' not in self.defined or self.chance(0.6)})")
        self.defined.add("acc")

    def own_rows(self):
        return f"[vid * {self.rows}:(vid + 1) * {self.rows}, :]" if self.style == "vid" else ""

    def take(self):
        """Something done with the accumulator."""
        if "acc" not in self.defined:
            self.product()
        form = self.pick("tile", "tile", "out", *([] if self.style == "vid" else ["change", "read", "part"]))
        relu = ", enable_relu=True" if self.chance(0.2) else ""
        if form == "tile":
            self.emit(f"T.copy(acc{self.own_rows()}, {(tile := self.target_tile())}{relu})")
            self.emit(f"T.tile.clamp({tile}, {tile}, 0, 9)") if self.dtype != "float32" else None
        elif form == "out" and self.dtype in ("float32", "int32", "int16") and self.chance(0.3):
            self.emit("T.atomic_add(Total[0, 0], acc)")
        elif form == "out":
            self.emit(f"T.copy(acc, Y[{self.step()}, bx * {self.tall}, {self.left()}]{relu})")
        elif form == "part":
            source, target = self.boxes(2)
            self.emit(f"T.copy(acc{source}, {self.source_tile()}{target})")
        elif form == "read" and self.dtype == self.sum:
            self.reduce("acc")
        else:
            operands = ["acc[i, j]", "acc[i, j]", f"T.cast({self.source_tile()}[i, j], {self.sum!r})"]
            with self.points():
                self.emit(f"acc[i, j] = {self.value(operands, self.sum)}")
