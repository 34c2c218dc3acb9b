"""Random numbers, against the generator's published test vectors and its own definition."""

import numpy as np
from kernels import assert_gives, kernel_with, refused
from oracle.tensors import draw, philox

import tilewright.language as T
from tilewright.reference import interpret


def test_the_oracle_gives_the_published_values():
    assert philox((0, 0), (0, 0, 0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    digits_of_pi = (0xA4093822, 0x299F31D0), (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


def test_parallel_and_serial_draws_follow_one_sequence():
    first = 2**34 - 9  # so that the counter carries

    @T.prim_func
    def main(seed: T.int64, Y: T.Tensor((2, 260), "uint32")):
        with T.Kernel(2, threads=4) as b:
            T.rng_init(seed, off=first)
            for k in T.serial(2):
                for i, j in T.Parallel(4, 32):
                    Y[b, k * 130 + i * 32 + j] = T.rng_rand()
                for i in T.serial(2):
                    Y[b, k * 130 + 128 + i] = T.rng_rand()

    seed = 5 << 32 | 9
    assert_gives(main, [seed], [[draw(seed, block * 4, first + at) for at in range(260)] for block in range(2)])


def test_each_thread_has_its_own_sequence():
    @T.prim_func
    def main(Y: T.Tensor((2, 32, 3), "uint32")):
        with T.Kernel(2, threads=32) as b:
            T.rng_init(42)
            first = T.rng_rand()
            tx = T.get_thread_binding()
            Y[b, tx, 0] = first
            for j in T.vectorized(2):
                Y[b, tx, 1 + j] = T.rng_rand()

    assert_gives(main, [], np.reshape([draw(42, thread, at) for thread in range(64) for at in range(3)], (2, 32, 3)))


def test_floats_have_their_distributions():
    @T.prim_func
    def main(U: T.Tensor((8192,)), N: T.Tensor((8192,))):
        with T.Kernel(4) as b:
            T.rng_init(1, b)
            for i in T.Parallel(2048):
                U[b * 2048 + i] = T.rng_rand_float()
                N[b * 2048 + i] = T.rng_rand_float(dist="normal")

    uniform, normal = np.empty((2, 8192), np.float32)
    interpret(main.kernel, dict(zip(main.kernel.params, (uniform, normal), strict=True)), {})  # slow to lower
    assert 0 < uniform.min() and uniform.max() <= 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.9772]), [-1, 0, 2], atol=0.1)
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.04


def test_a_draw_needs_a_generator():
    with refused("No generator has been started", at="T.rng_rand"):
        kernel_with("X[0, 0] = T.rng_rand()")
