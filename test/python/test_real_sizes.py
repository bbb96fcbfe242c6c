"""Familiar operators at random sizes that fill the device, against PyTorch in double precision.

The evaluator is too slow for the sizes at which blocks are persistent, rows go to teams and tensors outgrow the caches.
TC_TEST_SEED and TC_TEST_COUNT choose the seeds.
"""

import math
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")
F = torch.nn.functional

TYPES = {"float": torch.float32, "bfloat16": torch.bfloat16, "half": torch.float16}
EXACT = {"rtol": 0, "atol": 0}
# For results of about 1: twice the rounding of a 16-bit type, and a long sum's in float.
CLOSE = {
    name: {"rtol": error, "atol": error} for name, error in {"float": 1e-4, "bfloat16": 2e-2, "half": 3e-3}.items()
}


class Draw(random.Random):
    def start(self, device, elements):
        self.device, self.elements = device, elements
        self.generator = torch.Generator(device).manual_seed(self.getrandbits(32))
        self.type = self.choice(list(TYPES))
        return self

    def size(self, most):
        """Mostly at the edge of a tile or of a vector."""
        size = math.exp(self.uniform(0, 1) ** 0.5 * math.log(max(most, 1)))
        unit = self.choice([1, 8, 8, 64, 128])
        return max(1, round(size / unit) * unit + self.choice([0, 0, 0, -1, 1]) if size > unit else round(size))

    def tensor(self, *shape):
        """Of small integers, whose sums are exact in any order. Some are transposed, padded or unaligned."""
        order = list(range(len(shape)))
        if self.random() < 0.3:
            self.shuffle(order)
        before, after = self.choice([(0, 0)] * 5 + [(0, 8), (1, 0), (2, 3)])
        stored = [shape[d] for d in order]
        stored[-1] += before + after
        whole = torch.randint(-2, 3, stored, generator=self.generator, device=self.device).to(TYPES[self.type])
        return whole[..., before : stored[-1] - after].permute([order.index(d) for d in range(len(shape))])


# Each kind gives a def with T for its type, its inputs, the same function for PyTorch, and a tolerance.


def product(draw):
    side = math.isqrt(draw.elements)
    batch = draw.choice([1, 1, draw.size(64)])
    m, n = draw.size(2 * side / batch**0.5), draw.size(side / batch**0.5)
    k = draw.size(draw.elements / (batch * max(m, n)))
    activation, peer, tolerance = draw.choice(
        [("fmax(s, -20)", lambda s: s.clamp(min=-20), EXACT)] * 2
        + [("s % 13", lambda s: s % 13, EXACT), ("sin(s)", torch.sin, CLOSE[draw.type])]
    )
    source = f"""def f(T(B,M,K) X, T(B,K,N) W, T(N) Bias) -> (Y) {{
      Sum(b,m,n) +=! float(X(b,m,k)) * float(W(b,k,n))
      Y(b,m,n) = T({activation}) where s = Sum(b,m,n) + float(Bias(n)) }}"""
    inputs = draw.tensor(batch, m, k), draw.tensor(batch, k, n), draw.tensor(n)
    return source, inputs, lambda x, w, bias: peer(x @ w + bias), tolerance


def convolution(draw):
    size, stride, channels, features = draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 2]), draw.size(256), draw.size(256)
    pad, (height, width) = draw.choice([0, size // 2]), (size + draw.size(draw.elements**0.25) for _ in "hw")
    images = draw.size(draw.elements / (4 * height * width * max(channels, features)))
    rows, columns = ((side + 2 * pad - size) // stride + 1 for side in (height, width))
    source = f"""def f(T(N,C,H,W) X, T(O,C,R,S) K) -> (Y) {{
      Y(n,o,h,w) +=! (y >= 0 && y < H && x >= 0 && x < W ? X(n,c,y,x) : 0) * K(o,c,r,s)
        where h in 0:{rows}, w in 0:{columns}, y = {stride} * h + r - {pad}, x = {stride} * w + s - {pad} }}"""
    inputs = draw.tensor(images, channels, height, width), draw.tensor(features, channels, size, size)
    return source, inputs, lambda x, k: F.conv2d(x, k, stride=stride, padding=pad), EXACT


def transposed_convolution(draw):
    size, stride, channels, features = draw.choice([2, 3, 4]), draw.choice([1, 2, 2, 3]), draw.size(256), draw.size(256)
    height, width = (draw.size(draw.elements**0.22) for _ in "hw")
    images = draw.size(draw.elements / (4 * height * width * max(channels, features * stride**2)))
    source = f"""def f(T(N,C,H,W) X, T(C,O,R,S) K) -> (Y) {{
      Y(n,o,{stride} * h + r,{stride} * w + s) +=! X(n,c,h,w) * K(c,o,r,s) }}"""
    x, k = draw.tensor(images, channels, height, width), draw.tensor(channels, features, size, size)
    if draw.random() < 0.3:
        k[0, 0, 0, 0] = math.nan

    def peer(x, k):
        y = F.conv_transpose2d(x, k.nan_to_num(), stride=stride)
        y[:, 0, : stride * height : stride, : stride * width : stride] += 0 * k[0, 0, 0, 0]
        return y

    return source, (x, k), peer, {**EXACT, "equal_nan": True}


def attention(draw):
    size, group, side = draw.choice([24, 32, 64, 80, 128, 256]), draw.choice([1, 1, 4]), math.isqrt(draw.elements)
    queries = draw.size(side / 2)
    keys = queries + draw.choice([0, draw.size(2 * side) - 1])
    heads = draw.size(draw.elements / (max(queries, size) * keys * group))
    ahead, window, scale = keys - queries, draw.choice([keys, draw.size(keys)]), 1.5 / math.sqrt(size)
    mask = draw.choice(["j >= 0", f"j <= i + {ahead} && j > i + {ahead} - {window}"])
    cap, peer_cap = draw.choice([("", torch.positive)] * 3 + [("sin", torch.sin)])
    source = f"""def f(T(H,S,D) Q, T(G,N,D) K, T(G,N,D) V) -> (O) {{
      Dot(h,i,j) +=! float(Q(h,i,d)) * float(K(h / {group},j,d)) where h in 0:H
      Score(h,i,j) = {mask} ? {cap}(Dot(h,i,j) * {scale}) : -inf
      Top(h,i) max=! Score(h,i,j)
      E(h,i,j) = exp(Score(h,i,j) - Top(h,i))
      Z(h,i) +=! E(h,i,j)
      O(h,i,d) +=! T(E(h,i,j) / Z(h,i)) * V(h / {group},j,d) where h in 0:H }}"""

    def peer(q, k, v):
        behind = torch.arange(queries, device=q.device)[:, None] + ahead - torch.arange(keys, device=q.device)
        scores = peer_cap(q @ k.repeat_interleave(group, 0).mT * scale)
        if "&&" in mask:
            scores.masked_fill_((behind < 0) | (behind >= window), -math.inf)
        return scores.softmax(-1) @ v.repeat_interleave(group, 0)

    inputs = draw.tensor(heads * group, queries, size), draw.tensor(heads, keys, size), draw.tensor(heads, keys, size)
    return source, inputs, peer, CLOSE[draw.type]


def rows_of(draw):
    length = draw.size(draw.elements / 8)
    return draw.tensor(draw.size(draw.elements / length), length)


def normalisation(draw):
    source = """def f(T(M,N) X) -> (Y, Soft) {
      Sum(m) +=! float(X(m,n))
      D(m,n) = float(X(m,n)) - Sum(m) / N
      Square(m) +=! D(m,n) * D(m,n)
      Y(m,n) = T(D(m,n) * rsqrt(Square(m) / N + 0.5))
      Top(m) max=! float(X(m,n))
      Z(m) +=! exp(float(X(m,n)) - Top(m))
      Soft(m,n) = T(exp(float(X(m,n)) - Top(m)) / Z(m) * N) }"""

    def peer(x):
        return F.layer_norm(x, x.shape[1:], eps=0.5), x.softmax(-1) * x.shape[1]

    return source, [rows_of(draw)], peer, CLOSE[draw.type]


def totals(draw):
    source = """def f(T(M,N) X) -> (Rows, Columns, Last) {
      Rows(m) +=! float(X(m,n))
      Columns(n) +=! float(X(m,n))
      Top(m) max=! X(m,n)
      Last(m) max=! X(m,n) == Top(m) ? n : -1 }"""
    return source, [rows_of(draw)], lambda x: (x.sum(1), x.sum(0), x.shape[1] - 1 - x.flip(1).argmax(1)), EXACT


def rearrangement(draw):
    a, b = draw.size(draw.elements**0.4), draw.size(draw.elements**0.4) + 2
    order = draw.sample(range(3), 3)
    source = f"""def f(T(A,B,C) X) -> (Y) {{
      Y({",".join("abc"[d] for d in order)}) = X(a,b,c) - 2 * X(a,b + 1,c) + X(a,b + 2,c) }}"""
    x = draw.tensor(a, b, draw.size(draw.elements / (a * b)))
    return source, [x], lambda x: x.diff(2, 1).permute(order), EXACT


def lookup(draw):
    table = rows_of(draw)
    count = draw.size(draw.elements / table.shape[1])
    source = """def f(T(N,D) X, int64(K) I) -> (float(N,D) Y) { Y(I(k),d) +=! float(X(N - 1 - I(k),d)) }"""
    index = torch.randint(len(table), (count,), generator=draw.generator, device=draw.device)
    return source, [table, index], lambda x, i: torch.zeros_like(x).index_add_(0, i, x.flip(0)[i]), EXACT


def histogram(draw):
    bins, count = draw.size(16384), draw.size(draw.elements / 8)
    source = f"""def f(T(N) X, int64(N) I) -> (float({bins}) Sums, int32({bins}) Counts) {{
      Sums(I(n)) +=! float(X(n))
      Counts(I(n)) +=! 1 }}"""
    index = torch.randint(bins, (count,), generator=draw.generator, device=draw.device)
    return source, [draw.tensor(count), index], lambda x, i: (i.bincount(x, bins), i.bincount(minlength=bins)), EXACT


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def fault_of(kind, seed, device, elements):
    draw = Draw(f"{kind.__name__} {seed}").start(device, elements)
    source, inputs, peer, tolerance = kind(draw)
    source = source.replace("T(", f"{draw.type}(")
    try:
        got = as_tuple(tc.define(source).f(*inputs))
        want = as_tuple(peer(*(x.double() if x.is_floating_point() else x for x in inputs)))
        for ours, theirs in zip(got, want, strict=True):
            torch.testing.assert_close(ours, theirs.to(ours.dtype), **tolerance)
    except (AssertionError, tc.Error) as error:
        layouts = [(tuple(x.shape), x.stride(), x.storage_offset()) for x in inputs]
        return f"TC_TEST_SEED={seed}: {error}\n{source}\nshapes, strides and offsets: {layouts}"
    return None


KINDS = [
    product,
    convolution,
    transposed_convolution,
    attention,
    normalisation,
    totals,
    rearrangement,
    lookup,
    histogram,
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("device", "elements", "count"), [("cpu", 1 << 19, 2), ("cuda", 1 << 25, 16)])
def test_agrees_with_torch(kind, device, elements, count):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    first = int(os.environ.get("TC_TEST_SEED", "1"))
    seeds = range(first, first + int(os.environ.get("TC_TEST_COUNT", count)))
    with ThreadPoolExecutor(min(8, os.cpu_count())) as pool:
        faults = [fault for fault in pool.map(lambda seed: fault_of(kind, seed, device, elements), seeds) if fault]
    assert not faults, "\n\n".join(faults)
