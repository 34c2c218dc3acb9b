"""Kernels as an expert writes them: named memories, scopes, workspaces, flags, addresses and packed operands."""

from fuzz.program import FLOATS, Tensor, Writer

_BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int4": 4, "float4_e2m1fn": 4}


class Expert(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.sync = self.pick("automatic", "automatic", "cross flags", "all by hand")
        if self.sync == "all by hand":
            self.configs["tl.ascend_auto_sync"] = False
        narrow = ["float8_e4m3fn", "float4_e2m1fn"] if self.chip == "950" else ["int4", "int4"]
        self.operand = self.pick("float16", *FLOATS, "int8", *narrow)
        self.sum = "int32" if "int" in self.operand else "float32"
        self.scaled = self.operand == "float4_e2m1fn" or (self.operand == "float8_e4m3fn" and self.chance(0.5))
        self.m, self.n = self.pick(16, 32, 64, 48, 20), self.pick(16, 32, 64, 128)
        self.k = self.pick(64, 128) if self.scaled or self.operand == "int4" else self.pick(32, 64, 128)
        self.half = self.m // 2
        self.blocks = self.pick(1, 2, 3, 20 if self.sync == "automatic" else 2, 25)

    def do(self, line):
        self.emit(line)
        if self.sync == "all by hand":
            self.emit("T.barrier_all()")

    def program(self):
        m, n, k, half = self.m, self.n, self.k, self.half
        height = self.blocks * m - self.pick(0, 0, 3)
        self.turned = self.scaled or self.operand == "int4" or self.chance(0.3)
        self.tensors |= {
            "A": Tensor((height, 3 * k), self.operand, -2, 2),
            "B": Tensor((3 * n, 3 * k) if self.turned else (3 * k, 3 * n), self.operand, -2, 2),
            "Y": Tensor((height, 3 * n), self.sum),
            "Work": Tensor((self.blocks, m, n), self.sum),
        }
        self.tensors["B"].packed = _BITS.get(self.operand, 8) >= 8 and n >= 32 and self.chance(0.25)
        self.declare("a", "L1", (m, k), self.operand)
        self.declare("b", "L1", (n, k) if self.turned else (k, n), self.operand)
        self.declare("acc", "L0C", (m, n), self.sum)
        for tile in "xy":
            self.declare(tile, "ub", (half, n), self.sum)
        if self.chance(0.25):
            self.emit(f"T.annotate_address({{x: {self.pick(0, 32, 65536)}, y: {32768 + self.pick(0, 64)}, a: 1024}})")
        header = self.pick(
            None, f"for t in T.serial({self.pick(3, self.control())}):", "for t in T.Pipelined(3, num_stages=2):"
        )
        if header is None:
            self.emit("t = 1")
        if self.sync == "automatic":
            with self.under(header):
                for scope, work in (("C", self.cube), ("V", self.vector)):
                    with self.under(self.pick(None, f"with T.Scope({scope!r}):")):
                        work()
        else:
            self.by_flags(header)
        return self.finish(f"with T.Kernel({self.blocks}, is_npu=True) as (cid, vid):")

    def by_flags(self, header):
        """Each core's loop stands apart, and they pass the workspace back and forth."""
        with self.under("with T.Scope('C'):"), self.under(header):
            self.cube()
            self.emit("T.set_cross_flag('FIX', 0)")
            self.emit("T.wait_cross_flag(1)")
        with self.under("with T.Scope('V'):"), self.under(header):
            self.emit("T.wait_cross_flag(0)")
            self.vector()
            self.emit("T.set_cross_flag('MTE2', 1)")

    def cube(self):
        m, n, k = self.m, self.n, self.k
        with self.under(f"for k in {self.pick('T.serial(3)', 'T.Pipelined(3, num_stages=2)', 'T.serial(1)')}:"):
            self.do(f"T.copy(A[cid * {m}, k * {k}], a)")
            corner = [f"k * {k}", f"t % 3 * {n}"]
            self.do(f"T.copy(B[{', '.join(corner[:: -1 if self.turned else 1])}], b)")
            if self.scaled:
                self.block_scaled()
            elif self.operand != "int4" and self.chance(0.6):
                self.through_l0()
            else:
                self.do(f"T.gemm_v0(a, b, acc, transpose_B={self.turned}, init=k == 0)")
        self.do(f"T.copy(acc, Work[cid, {self.pick('0, 0', ':, :')}], enable_relu={self.chance(0.2)})")

    def block_scaled(self):
        for name, size, corner in (("Sa", self.m, "0"), ("Sb", self.n, f"t % 3 * {self.n}")):
            self.tensors[name] = Tensor((3 * size, 3 * self.k // 32), "float8_e8m0fnu", 1, 2)
            self.declare(name.lower(), "L1", (size, self.k // 32), "float8_e8m0fnu")
            self.do(f"T.copy({name}[{corner}, k * {self.k // 32}], {name.lower()})")
        self.do("T.gemm_blockscaled(a, b, acc, sa, sb, transpose_B=True, clear_accum=k == 0)")

    def through_l0(self):
        depth = self.pick(32, min(self.k, 64))
        slot = self.pick("", "[s % 2, :, :]") if self.m * depth <= 2048 and self.n <= 64 else ""
        self.declare("a0", "L0A", (2,) * bool(slot) + (self.m, depth), self.operand)
        self.declare("b0", "L0B", (2,) * bool(slot) + (depth, self.n), self.operand)
        with self.under(f"for s in T.serial({self.k // depth}):"):
            self.do(f"T.copy(a[0, s * {depth}], a0{slot})")
            corner = f"0, s * {depth}" if self.turned else f"s * {depth}, 0"
            self.do(f"T.copy(b[{corner}], b0{slot}, transpose={self.turned})")
            self.do(f"T.mma(a0{slot}, b0{slot}, acc, init=k == 0 and s == 0)")

    def vector(self):
        self.do(f"T.copy(Work[cid, vid * {self.half}, 0], x)")
        self.do("T.tile.clamp(y, x, -9, 9)")
        weights = {self.arithmetic: 3, self.gather: 1, self.rows: 2, self.reinterpret: 1, self.pick_out: 1}
        self.some(weights | ({self.sort: 1, self.sums: 1} if self.sum == "float32" else {}), self.pick(0, 1, 2, 3))
        self.do(f"T.copy(y, Y[cid * {self.m} + vid * {self.half}, t % 3 * {self.n}])")

    def temporary(self, shape, dtype):
        self.declare(name := self.fresh("temp"), "ub", shape, dtype)
        return name

    def arithmetic(self):
        count = self.rng.randint(1, self.half * self.n)
        forms = ["axpy(y, x, 2)", f"add(y, y, x, {count})", "abs(y, y)", "mul_add_dst(x, y, y)", "sub(y, y, x[0, 1])"]
        self.do("T.tile." + self.pick(*forms, f"arith_progression(y, t, 2, {count})", "leaky_relu(y, x, 2)"))
        self.do("T.tile.clamp(y, y, -99, 99)")

    def gather(self):
        count = self.half * self.n
        offsets = self.temporary((count,), "int32")
        self.do(f"T.tile.arith_progression({offsets}, {4 * (count - 1)}, -4)")
        self.do(f"T.tile.gather(y, x, T.view({offsets}, dtype='uint32'))")
        self.do("T.tile.clamp(y, y, -99, 99)")

    def rows(self):
        line = self.temporary((self.half,), self.sum)
        self.do(f"T.reduce_{self.pick('max', 'min', 'sum')}(y, {line}, dim=-1, real_shape=[{self.half}, {self.n - 3}])")
        self.do(self.pick(f"T.tile.row_expand_sub_experiment(y, y, {line})", f"T.tile.broadcast(y, {line}, axis=1)"))
        self.do("T.tile.clamp(y, y, -99, 99)")

    def reinterpret(self):
        self.emit(f"{(name := self.fresh('words'))} = T.view(y, dtype='uint16')")
        self.do(f"T.tile.bitwise_and({name}, {name}, 0x7FFF)")

    def pick_out(self):
        self.do(f"T.tile.gather_mask(y, x, {self.pick('P0101', 'P1010', 'P1000')!r})")
        self.do("T.tile.clamp(y, y, -99, 99)")

    def sort(self):
        pairs = self.temporary((2 * self.n,), "float32")
        self.do(f"T.tile.sort({pairs}, y[0, :], {self.n})")
        self.do(f"T.copy({pairs}[0:{self.n}], y[1, :])")

    def sums(self):
        self.do(f"T.tile.wholereducesum(y, x, {self.pick(64, 5)}, {min(self.half * self.n // 64, 8)}, 1, 1, 8)")
        self.do("T.tile.clamp(y, y, -99, 99)")
