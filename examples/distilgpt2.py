"""distilgpt2, compiled whole: it generates with its cache, and the greedy tokens are compared with PyTorch's.

Needs torch and transformers, and downloads distilbert/distilgpt2 (Apache-2.0) from Hugging Face.
`tilewright profile -o gpt2.html examples/distilgpt2.py` shows where the modelled time goes.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a model on Hugging Face, or in a folder")
    parser.add_argument("--prompt", default="The first thing that a compiler does is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model).float().eval()
    request = {**tokenizer(options.prompt, return_tensors="pt"), "max_new_tokens": options.tokens, "do_sample": False}
    expected = model.generate(**request)

    model.forward = torch.compile(model.forward, backend="tilewright", fullgraph=True, options={"fallback": False})
    tokens = model.generate(**request)

    assert torch.equal(tokens, expected), "PyTorch chooses other tokens"
    print(f"{tokenizer.decode(tokens[0])}\n\nThe {options.tokens} greedy tokens are PyTorch's.")
