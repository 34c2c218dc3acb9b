"""The stand-in card is only of use while it is as strict as a real one."""

import numpy as np
import pytest
from vector_add import vector_add

import tilewright

torch = pytest.importorskip("torch")

from stand_in_card import CardError  # noqa: E402


def ordinary_operations(x):
    rows = torch.arange(3, device=x.device).flip(0)
    y = torch.zeros(4, 6, device=x.device)
    y[1:, ::2] = x.T.contiguous()[rows, :3].half().float()
    y.view(-1)[:2].fill_(7)
    padded = torch.nn.functional.pad(x.to(torch.bfloat16).T.reshape(-1, 2), (0, 4)).float()
    return torch.cat([y, padded, torch.empty_like(y).copy_(x[:, :1].expand(4, 6)), x.new_ones(1, 6)]).cumsum(0)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_torchs_operations_run_on_the_device_without_a_wait(card, mode):
    x = torch.randn(4, 5)
    with card.never_waiting(), mode():
        result = ordinary_operations(x.npu())
    assert result.device.type == "npu"
    assert torch.equal(result.cpu(), ordinary_operations(x))


@pytest.mark.parametrize("read", [np.asarray, bool, float, torch.nonzero, lambda x: x[x > 0], lambda x: x.numpy()])
def test_the_host_cannot_read_a_tensor(card, read):
    with pytest.raises(CardError, match="the host reads device memory"):
        read(torch.ones(1).npu())


def test_a_transfer_is_a_wait(card):
    x = torch.ones(1, device="npu")
    assert (x.item(), x.tolist(), x.to("cpu").item()) == (1, [1], 1)
    with pytest.raises(CardError, match="waits for the device"), card.never_waiting():
        x.item()
    with pytest.raises(CardError, match="being captured"), torch.npu.graph(torch.npu.NPUGraph()):
        x.cpu()


def test_streams_are_unordered_until_one_waits_for_another(card):
    kernel, x, side = tilewright.compile(vector_add(64).prim_func, out_idx=-1), torch.ones(64).npu(), torch.npu.Stream()
    torch.npu.synchronize()
    with torch.npu.stream(side):
        y = kernel(x, x)
    assert y.cpu().isnan().all()
    torch.npu.current_stream().wait_stream(side)
    assert (y.cpu() == 2).all()


def test_a_graph_replays_and_freed_memory_is_noticed(card):
    kernel, x, graph = (
        tilewright.compile(vector_add(64).prim_func, out_idx=-1),
        torch.ones(64).npu(),
        torch.npu.NPUGraph(),
    )
    with torch.npu.graph(graph):
        y = kernel(x, x * 2)
    x.fill_(5)
    graph.replay()
    assert (y.cpu() == 15).all()
    del x
    graph.replay()
    with pytest.raises(CardError, match="after it was freed"):
        y.cpu()
