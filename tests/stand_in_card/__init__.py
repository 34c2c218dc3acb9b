"""A stand-in for an Ascend card, with its CANN and `torch_npu`. Tests get it through the `card` fixture.

It is as strict as a real card where that matters:

- `tensor.npu()` and `device="npu"` give tensors whose memory the host cannot read. Torch's own operations work on them.
  `.cpu()`, `.item()` and `.tolist()` are transfers, which wait for the stream; `.numpy()` and `if tensor:` fail.
- Work is queued on streams, and runs only when something waits for it. Fresh and freed memory is poisoned, and a
  kernel that touches freed memory raises `CardError`.
- Graphs are captured and replayed, and waiting or calling `aclrtMalloc` during a capture fails.
- Its bisheng compiles a kernel's host code for real. The device code runs on the simulator, and events read the
  modelled time.

    def test_an_operator(card):
        x = torch.randn(8, 64).npu()
        with card.never_waiting():
            y = operator(x)
        torch.testing.assert_close(y.cpu(), ...)
"""

from stand_in_card.device import Card, CardError
from stand_in_card.plugin import install, write_cann

__all__ = ["Card", "CardError", "install", "write_cann"]
