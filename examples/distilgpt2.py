"""distilgpt2 with its linear layers, attention, layer norm and GELU on `tilewright.ops`, compared with PyTorch.

Needs torch and transformers, and downloads distilbert/distilgpt2 (Apache-2.0) from Hugging Face. Embedding lookups and
residual additions stay on the host, so the modelled times leave them out.
"""

import argparse
from collections import defaultdict

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tilewright import ops
from tilewright.profile import recording


class Gpt2:
    """One sequence in float16. Each call takes the tokens that are new, and gives their logits."""

    def __init__(self, model):
        self.config = model.config
        # GPT-2 stores its layers' matrices as [in, out].
        self.weights = {
            name: (value.T if ".c_" in name and value.ndim == 2 else value).half().contiguous()
            for name, value in model.transformer.state_dict().items()
        }
        self.past = {}
        self.length = 0
        self.times = defaultdict(list)

    def timed(self, title, operator, *args, **keywords):
        with recording(timelines=False) as profiles:
            result = operator(*args, **keywords)
        self.times[title].append(sum(profile.time_us for profile in profiles))
        return result

    def norm(self, name, x):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.timed("layer_norm", ops.layer_norm, x, weight, bias, self.config.layer_norm_epsilon)

    def linear(self, name, x, activation=None):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.timed("linear + GELU" if activation else "linear", ops.linear, x, weight, bias, activation)

    def attention(self, name, x):
        q, k, v = self.linear(f"{name}.c_attn", x).view(1, len(x), 3, self.config.n_head, -1).permute(2, 0, 3, 1, 4)
        if name in self.past:
            k, v = (torch.cat(pair, dim=2) for pair in zip(self.past[name], (k, v), strict=True))
        self.past[name] = k, v
        heads = self.timed("attention", ops.attention, q, k, v, is_causal=True, alignment="lower_right")
        return self.linear(f"{name}.c_proj", heads[0].transpose(0, 1).reshape(len(x), -1))

    def __call__(self, tokens):
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][self.length : self.length + len(tokens)]
        self.length += len(tokens)
        for layer in (f"h.{number}" for number in range(self.config.n_layer)):
            x = x + self.attention(f"{layer}.attn", self.norm(f"{layer}.ln_1", x))
            hidden = self.linear(f"{layer}.mlp.c_fc", self.norm(f"{layer}.ln_2", x), "gelu_tanh")
            x = x + self.linear(f"{layer}.mlp.c_proj", hidden)
        return self.timed("linear (logits)", ops.linear, self.norm("ln_f", x), self.weights["wte.weight"])


@torch.no_grad()
def compare(model, prompt, count):
    """Generates `count` greedy tokens both ways, checks that they agree, and gives them."""
    ours, tokens, logits = Gpt2(model), list(prompt), []
    for _ in range(count):
        logits.append(ours(tokens[ours.length :]).float())
        tokens.append(int(logits[-1][-1].argmax()))

    # PyTorch's logits are causal, so if each of its choices is our next token, it would generate the same.
    expected = model(torch.tensor([tokens[:-1]])).logits[0]
    error = (torch.cat(logits) - expected).abs().max() / expected.abs().max()
    print(f"Largest error in the logits: {error:.1e} of the largest logit (float16 steps are up to 9.8e-04)")
    assert error < 4e-3, "the logits differ from PyTorch's"
    assert expected[len(prompt) - 1 :].argmax(-1).tolist() == tokens[len(prompt) :], "PyTorch chooses other tokens"
    print(f"The {count} greedy tokens are PyTorch's\n\n{'operator':18}{'calls':>6}{'modelled us':>14}")
    for title, times in sorted(ours.times.items(), key=lambda item: -sum(item[1])):
        print(f"{title:18}{len(times):6}{sum(times):14.1f}")
    return tokens


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face, or in a folder")
    parser.add_argument("--prompt", default="The first thing that a compiler does is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).float().eval()
    print(f"\n{tokenizer.decode(compare(model, tokenizer.encode(options.prompt), options.tokens))}")
