import numpy as np
from kernels import calls, integers
from snippets import Snippet, check, source_of


def test_scalar_mathematics_goes_through_the_vector_unit():
    values = np.array([0.5, 1.25, -2.75, 3.0], "float32")
    text = """
        C[0] = T.exp(A[0]) + T.floor(A[2]) * T.tanh(T.sin(A[1]))
        C[1] = A[T.cast(T.round(A[1]), 'int32')]
        x = T.alloc_var('float32', init=A[0])
        while T.log(x) < 2:
            x *= 2
        C[2] = x
        C[3] = T.pow(T.cast(A[3], 'int32'), T.cast(A[3], 'int32'))
    """
    wanted = [np.exp(0.5) - 3 * np.tanh(np.sin(1.25)), 1.25, 8, 27]
    check([Snippet(text, {"A": values, "C": np.zeros(4, "float32")}, {"C": wanted})], rtol=1e-6)


def test_elements_outside_a_tensor_read_as_zero_and_are_not_written():
    a = integers(5)
    text = "for i in T.serial(9):\n    C[i - 1] = A[i - 2] + 1"
    check([Snippet(text, {"A": a, "C": np.zeros(7, "float32")}, {"C": np.pad(a, 1) + 1})])


def test_cores_may_store_scalars_side_by_side_and_read_them_back():
    text = """
        with T.Scope("V"):
            C[cid * 2 + vid] = cid
            C[cid * 2 + vid] += vid * 10
    """
    snippet = Snippet(text, {"C": np.zeros(12, "int16")}, {"C": np.arange(12) // 2 + np.arange(12) % 2 * 10})
    head = "T.Kernel(6, is_npu=True) as (cid, vid)"
    check([snippet], head=head)
    assert len(calls(source_of(snippet, head=head), "DataCacheCleanAndInvalid")) == 1
