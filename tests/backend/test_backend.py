"""`torch.compile(..., backend="tilewright")`. Tests of values alone use the interpreter, which needs no builds."""

import copy
import shutil
import warnings

import pytest
import torch
import torch.nn.functional as F
from backend import opinfo, random_graphs
from playwright.sync_api import sync_playwright
from torch import nn

import tilewright
from tilewright import ops
from tilewright.backend import builds
from tilewright.profile import recording


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="tilewright", dynamic=dynamic, options={"fallback": False, **options})


def assert_same(function, *inputs, **options):
    results = compiled(function, reference=True, **options)(*inputs)
    torch.testing.assert_close(results, function(*inputs), rtol=1e-4, atol=1e-4, equal_nan=True)


class Layer(nn.Module):
    """A decoder layer as Llama has it, with four heads that share two of keys and values."""

    def __init__(self, width=32):
        super().__init__()
        self.before, self.between = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.o, self.gate, self.up, self.down = (nn.Linear(width, width, False) for _ in range(5))
        self.k, self.v = (nn.Linear(width, width // 2, False) for _ in range(2))

    def forward(self, x, angles):
        def heads(x, count):
            return x.unflatten(-1, (count, -1)).transpose(1, 2)

        def turned(x):
            return x * angles[0] + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles[1]

        def repeated(x):
            return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)

        h, positions = self.before(x), torch.arange(x.shape[1])
        q, k, v = turned(heads(self.q(h), 4)), turned(heads(self.k(h), 2)), heads(self.v(h), 2)
        mixed = F.scaled_dot_product_attention(q, repeated(k), repeated(v), positions[:, None] >= positions)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.silu(self.gate(h := self.between(x))) * self.up(h))


@torch.no_grad()
def test_a_decoder_layer_takes_eleven_launches_and_new_sizes_need_no_build():
    ours, built = compiled(layer := Layer(), dynamic=True), set()
    for batch, length in ((2, 9), (3, 70)):
        inputs = torch.randn(batch, length, 32), torch.randn(2, length, 8)
        with recording(timelines=False) as launches:
            torch.testing.assert_close(ours(*inputs), layer(*inputs), rtol=1e-4, atol=1e-4)
        built.add(len(builds._kernels))
        assert len(launches) == 11
    assert len(built) == 1


def test_training_gives_pytorchs_gradients():
    twin, angles, labels = copy.deepcopy(layer := Layer()), torch.randn(2, 9, 8), torch.randint(32, (18,))
    x = torch.randn(2, 9, 32)
    for model in (
        compiled(lambda x: F.cross_entropy(layer(x, angles).flatten(0, 1), labels), reference=True),
        lambda x: F.cross_entropy(twin(x, angles).flatten(0, 1), labels),
    ):
        model(x).backward()
    torch.testing.assert_close(*([each.grad for each in model.parameters()] for model in (layer, twin)))


@torch.no_grad()
def test_pytorchs_own_encoder_layer_with_padding():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    assert_same(
        lambda x, mask: layer(x, src_key_padding_mask=mask),
        torch.randn(2, 5, 16),
        torch.arange(5) > torch.tensor([[4], [2]]),
    )


def test_attention_that_is_written_out_keeps_its_nan():
    def attend(q, k, hidden):
        return (q @ k.mT / 4).masked_fill(hidden, -torch.inf).softmax(-1) @ k

    assert_same(attend, torch.randn(2, 2, 5, 16), torch.randn(2, 2, 7, 16), torch.arange(7) >= torch.arange(5)[:, None])


def test_changed_inputs_and_returned_views_behave_as_in_pytorch():
    def update(a, b):
        old = a.clone()
        a.copy_(b.T)
        b[1:] += old[:-1]
        return old, a[0], (doubled := old * 2), doubled.T

    ours, theirs = ([torch.arange(9.0).view(3, 3) * factor for factor in (1, -2)] for _ in range(2))
    results = compiled(update, reference=True)(*ours)
    torch.testing.assert_close([results, ours], [update(*theirs), theirs])
    assert (results[1].data_ptr(), results[2].data_ptr()) == (ours[0].data_ptr(), results[3].data_ptr())


def test_weights_at_any_byte():
    weight = torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1).copy_(torch.randn(10))
    assert_same(lambda weight: weight * 2, weight)


def test_dropout_follows_the_seed():
    drop, results = compiled(lambda x: F.dropout(x, 0.25), reference=True), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(drop(torch.full((3000,), 3.0)))
    assert results[0].equal(results[1]) and not results[0].equal(results[2])
    assert results[0].unique().tolist() == [0, 4] and abs(results[0].mean() - 3) < 0.15


def test_an_index_out_of_range_stops_the_launch():
    with pytest.raises(tilewright.KernelError, match="an index is out of range"):
        compiled(lambda table, ids: F.embedding(ids, table), reference=True)(torch.ones(4, 8), torch.tensor([1, 4]))


def test_a_missing_operator_is_listed_once_and_untimed_or_is_an_error():
    def function(x):
        return torch.erfinv(torch.erfinv(x / 2) / 2)[x > 0] + 1

    x = torch.linspace(-1, 1, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = torch.compile(function, backend="tilewright", fullgraph=True, options={"reference": True})(x)
    torch.testing.assert_close(results, function(x))
    assert ["aten.erfinv" in str(each.message) for each in caught if each.category is tilewright.KernelWarning] == [
        True
    ]
    with pytest.raises(Exception, match=r"cannot run in Tilewright's kernels: aten\.erfinv"):
        compiled(function)(x)


def test_our_own_operators_are_no_fallback():
    assert_same(lambda x: ops.gelu(x + 1, "tanh") * 2, torch.randn(5, 9))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="options has 'fall_back'"):
        compiled(torch.sin, fall_back=False)(torch.ones(1))


@pytest.mark.parametrize(
    "name", ["addmm", "nn.functional.conv2d", "nn.functional.max_pool2d", "var", "__getitem__", "sort"]
)
def test_opinfo_samples(name):
    samples = opinfo.samples_of(opinfo.OPERATORS[name], torch.float32, 2, gradients=True)
    assert {opinfo.outcome(opinfo.OPERATORS[name], sample, reference=True) for sample in samples} == {"right"}


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    random_graphs.check(seed)


SCRIPT = """
import torch
with torch.device("meta"), torch.no_grad():
    model, x = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.ReLU()).half(), torch.empty(2048, 4096).half()
with torch.no_grad():
    torch.compile(lambda x: model(x).lgamma(), backend="tilewright")(x)
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_model_is_profiled_from_meta_tensors_and_its_page_opens_into_a_kernel(command, tmp_path):
    (tmp_path / "model.py").write_text(SCRIPT)
    printed = command("profile", "-o", "model.html", "model.py", cwd=tmp_path).stdout
    kernel, untimed = (
        next(line.split() for line in printed.splitlines() if word in line) for word in ("matmul", "lgamma")
    )
    assert 0.6 < float(kernel[-1]) < 1 and untimed[-1] == "untimed"
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        ).new_page()
        tab.goto((tmp_path / "model.html").as_uri())
        assert "untimed" in tab.inner_text("#untimed")
        tab.click("#modules tbody tr:last-child")
        tab.click("#kernels tbody tr")
        assert "matmul" in tab.frame_locator("iframe").locator("h1:has-text('matmul')").inner_text()
        tab.go_back()
        tab.wait_for_selector("#report", state="hidden")
