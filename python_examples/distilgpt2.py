"""Generate text with distilgpt2, every layer of which is a def. It downloads 350 MB of weights from Hugging Face.

The keys and values are kept in arrays of a fixed size, and the position is a tensor and not a number. So every token
runs the kernels that the first one compiled, and a GPU is waited for only to print.

It needs `pip install torch huggingface_hub safetensors tokenizers`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import tensor_comprehensions as tc
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer

MODEL = "distilbert/distilgpt2"
OPS = tc.define("""
def embed(int64(1) Token, int64(1) Position, float(V,C) Words, float(P,C) Places) -> (X) {
  X(c) = Words(Token(0), c) + Places(Position(0), c)
}

def layer_norm(float(C) X, float(C) Gain, float(C) Shift, float epsilon) -> (Y) {
  Sum +=! X(c)
  Squares +=! (X(c) - Sum / C) * (X(c) - Sum / C)
  Y(c) = (X(c) - Sum / C) * rsqrt(Squares / C + epsilon) * Gain(c) + Shift(c)
}

def linear(float(K) X, float(K,N) W, float(N) Bias) -> (Y) {
  Y(n) +=! X(k) * W(k,n)
  Y(n) += Bias(n)
}

def gelu(float z) -> (y) { y = 0.5 * z * (1 + tanh(0.7978845608 * (z + 0.044715 * z * z * z))) }

def linear_gelu(float(K) X, float(K,N) W, float(N) Bias) -> (Y) {
  Z = linear(X, W, Bias)
  Y(n) = gelu(Z(n))
}

def add_linear(float(N) Residual, float(K) X, float(K,N) W, float(N) Bias) -> (Y) {
  Z = linear(X, W, Bias)
  Y(n) = Residual(n) + Z(n)
}

def remember(inout float(T,2,H,D) Past, float(3,H,D) QKV, int64(1) Position) {
  Past(Position(0), part, h, d) = QKV(part + 1, h, d)
}

def attend(float(3,H,D) QKV, float(T,2,H,D) Past, int64(1) Position) -> (Y) {
  Dot(h,t) +=! QKV(0,h,d) * Past(t,0,h,d)
  Score(h,t) = t <= Position(0) ? Dot(h,t) * rsqrt(D) : -inf
  Top(h) max=! Score(h,t)
  Weight(h,t) = exp(Score(h,t) - Top(h))
  Total(h) +=! Weight(h,t)
  Sum(h,d) +=! Weight(h,t) * Past(t,1,h,d)
  Y(h,d) = Sum(h,d) / Total(h)
}

def unembed(float(C) X, float(V,C) Words) -> (Logits) {
  Logits(v) +=! X(c) * Words(v,c)
}

def likeliest(float(V) Logits) -> (int64(1) Token) {
  Top max=! Logits(v)
  Token(0) min=! Logits(v) == Top ? v : V
}
""")


class Model:
    """Reads one token at a time, `length` of them at most."""

    def __init__(self, length: int, device: str) -> None:
        config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
        stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
        # The copies are aligned, which the file's arrays are not.
        self.weights = {
            name.removeprefix("transformer."): value.to(device, copy=True) for name, value in stored.items()
        }
        self.epsilon, self.heads = config["layer_norm_epsilon"], config["n_head"]
        shape = config["n_layer"], length, 2, self.heads, config["n_embd"] // self.heads
        self.past = torch.zeros(shape, device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

    def read(self, token: torch.Tensor) -> torch.Tensor:
        """The logits of the next token."""
        words = self.weights["wte.weight"]
        x = OPS.embed(token, self.position, words, self.weights["wpe.weight"])
        for layer, past in enumerate(self.past):
            x = self.block(x, f"h.{layer}", past)
        self.position += 1
        return OPS.unembed(self.normalise(x, "ln_f"), words)

    def block(self, x: torch.Tensor, name: str, past: torch.Tensor) -> torch.Tensor:
        qkv = OPS.linear(self.normalise(x, f"{name}.ln_1"), *self.pair(f"{name}.attn.c_attn")).view(3, self.heads, -1)
        OPS.remember(past, qkv, self.position)
        x = OPS.add_linear(x, OPS.attend(qkv, past, self.position).view(-1), *self.pair(f"{name}.attn.c_proj"))
        hidden = OPS.linear_gelu(self.normalise(x, f"{name}.ln_2"), *self.pair(f"{name}.mlp.c_fc"))
        return OPS.add_linear(x, hidden, *self.pair(f"{name}.mlp.c_proj"))

    def normalise(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return OPS.layer_norm(x, *self.pair(name), self.epsilon)

    def pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def generate(prompt: list[int], count: int, device: str) -> Iterator[tuple[int, torch.Tensor]]:
    """The `count` tokens that follow `prompt`, each the likeliest, with the logits that it was chosen from."""
    model = Model(len(prompt) + count, device)
    *known, token = (torch.tensor([number], device=device) for number in prompt)
    for earlier in known:
        model.read(earlier)
    for _ in range(count):
        logits = model.read(token)
        token = OPS.likeliest(logits)
        yield token.item(), logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The history of the computer began")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    print(arguments.prompt, end="", flush=True)
    for token, _ in generate(prompt, arguments.tokens, arguments.device):
        print(tokenizer.decode([token]), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
