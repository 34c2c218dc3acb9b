"""One template, retargeted by its policies and profiled beside each chip's defaults; and policies of a user's own."""

import numpy as np

import tilewright.language as T
from tilewright.templates import Bias, DatatypePolicy, Epilogue, GemmKernel, HardwarePolicy, MatMulPolicy


def assemble(matmul, chip):
    return GemmKernel(
        matmul=matmul,
        datatype=DatatypePolicy(input="float16", output="float16", accumulator="float32"),
        hardware=HardwarePolicy(chip),
        epilogue=Bias() >> "gelu",
    )


class Snake(MatMulPolicy):
    """Blocks run along one row and back along the next, so that each turn starts on operands still in L2."""

    def locate(self, block, rows, columns):
        row, along = block // columns, block % columns
        return row, T.if_then_else(row % 2 == 0, along, columns - 1 - along)


class CausalMask(Epilogue):
    """Zeroes what lies above the diagonal."""

    def apply(self, x, row, column):
        return T.if_then_else(column <= row, x, 0.0)


def compare(chip, matmul, size=4096):
    for label, policy in ((f"{matmul.m}x{matmul.n}x{matmul.k}, {matmul.stages} stages", matmul), ("default", None)):
        profile = assemble(policy, chip).estimate(size, size, size)
        print(
            f"{profile.chip.name:18}{label:24}{profile.time_us:8.0f} us modelled, {profile.cube_peak_share:.0%} of peak"
        )


def own_policies():
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 300, 300)).astype(np.float16)
    gemm = GemmKernel(Snake(64, 64, 64), DatatypePolicy(output="float32"), epilogue=CausalMask())
    np.testing.assert_array_equal(gemm(a, b), np.tril(a.astype(np.float32) @ b))
    print("A block order and an epilogue from this file give the right values")


if __name__ == "__main__":
    compare("910", MatMulPolicy(128, 128, 64, stages=2))
    compare("950", MatMulPolicy(64, 64, 32, stages=3))
    own_policies()
