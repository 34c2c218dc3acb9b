"""Whole models from their own classes, compiled with no fallback and compared with PyTorch. All times are modelled.

Needs transformers and timm, and downloads two models from Hugging Face. Name some of the checks to run only those.
It has a folder of its own, since transformers would import `benchmarks/kernels.py` for a package of that name.
"""

import copy
import sys

import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from tilewright.profile import models, recording

SMALL = {
    "vocab_size": 128,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="tilewright", dynamic=dynamic, options={"fallback": False, **options})


def error(result, expected):
    """As a share of the largest value."""
    return float((result - expected).abs().max() / expected.abs().max())


@torch.no_grad()
def compare(name, model, pick, *args, **keywords):
    with recording(timelines=False) as launches:
        result = pick(compiled(model)(*args, **keywords))
    worst = error(result, pick(model(*args, **keywords)))
    print(f"{name}: error {worst:.1e}, {len(launches)} launches, {sum(each.time_us for each in launches):,.0f} us")
    assert worst < 1e-4


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["A tile is a small block of a tensor.", "The second sentence is longer, so the first one is padded."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    compare(name, transformers.AutoModel.from_pretrained(name).eval(), lambda out: out.last_hidden_state, **inputs)


def resnet():
    import timm

    name = "resnet18.a1_in1k"
    compare(name, timm.create_model(name, pretrained=True).eval(), lambda out: out, torch.randn(1, 3, 224, 224))


def moe():
    experts = {"head_dim": 16, "moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 2}
    model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**SMALL, **experts)).eval()
    compare("a small Qwen3-MoE", model, lambda out: out.logits, torch.randint(128, (2, 24)))


def training():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, intermediate_size=96))
    twin, ours = copy.deepcopy(model), compiled(model)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, twin)]
    for step in range(5):
        tokens = torch.randint(128, (2, 24))
        losses = [each(tokens, labels=tokens).loss for each in (ours, twin)]
        for loss in losses:
            loss.backward()
        worst = max(error(a.grad, b.grad) for a, b in zip(model.parameters(), twin.parameters(), strict=True))
        print(f"a small Llama, step {step}: losses {losses[0]:.6f} and {losses[1]:.6f}, gradients' error {worst:.1e}")
        assert worst < 1e-4 and abs(losses[0] - losses[1]) < 1e-4
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@torch.no_grad()
def prefill():
    """One layer of Llama 3 8B on 2,048 tokens in bfloat16, from meta tensors."""
    with torch.device("meta"):
        layer = LlamaDecoderLayer(transformers.LlamaConfig(**LLAMA_8B, attn_implementation="sdpa"), 0).bfloat16().eval()
        x, cos, sin = (torch.empty(1, 2048, width, dtype=torch.bfloat16) for width in (4096, 128, 128))
    for fuse in (True, False):
        with recording(timelines=False) as launches:
            compiled(layer, fuse=fuse)(x, position_embeddings=(cos, sin))
        time, multiplied = sum(each.time_us for each in launches), [each for each in launches if each.work.operations]
        share = sum(map(models.roofline_us, multiplied)) / time
        print(f"a Llama layer, fuse={fuse}: {len(launches)} launches, {time:,.0f} us, {share:.2f} of the roofline")
        if fuse:
            print(models.table(launches))


if __name__ == "__main__":
    for check in (prefill, training, moe, minilm, resnet):
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            torch.manual_seed(0)
            check()
