"""Several steps of a model's layer that people fuse into one kernel."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from workloads import Workload, bf16, f32, integers, uniform

from families.common import size, tuned


@triton.jit
def rms_norm_backward_kernel(
    X: tl.tensor, dY: tl.tensor, G: tl.tensor, dX: tl.tensor, Part: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    n = tl.arange(0, N)
    g, part = tl.load(G + n).to(tl.float32), tl.zeros((N,), tl.float32)
    for m in tl.range(tl.program_id(0), M, tl.num_programs(0), num_stages=3):
        x, dy = tl.load(X + m * N + n).to(tl.float32), tl.load(dY + m * N + n).to(tl.float32)
        r = tl.rsqrt(tl.sum(x * x) / N + 1e-6)
        tl.store(dX + m * N + n, r * (dy * g - x * (r * r * tl.sum(dy * g * x) / N)))
        part += dy * x * r
    tl.store(Part + tl.program_id(0) * N + n, part)


def rms_norm_backward() -> Workload:
    m, n = size((16384, 4096), (9, 32))
    source = """def f(bfloat16(M,N) X, bfloat16(M,N) dY, bfloat16(N) G) -> (bfloat16(M,N) dX, bfloat16(N) dG) {
      Square(m) +=! float(X(m,n)) * X(m,n)
      R(m) = rsqrt(Square(m) / N + 1e-6)
      Dot(m) +=! float(dY(m,n)) * G(n) * X(m,n)
      dX(m,n) = R(m) * (dY(m,n) * G(n) - X(m,n) * R(m) * R(m) * Dot(m) / N)
      dG(n) +=! dY(m,n) * X(m,n) * R(m) }"""

    def peer(x: Tensor, dy: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        r = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        unit, scaled = x * r, dy.float() * g
        dx = r * (scaled - unit * (scaled * unit).mean(-1, keepdim=True))
        return dx.to(x.dtype), (dy * unit).sum(0).to(x.dtype)

    def expert(x: Tensor, dy: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        dx, parts = torch.empty_like(x), x.new_empty(264, n, dtype=torch.float32)
        rms_norm_backward_kernel[(len(parts),)](x, dy, g, dx, parts, m, n, num_warps=8)
        return dx, parts.sum(0).to(x.dtype)

    return Workload("rms_norm_backward", "fused", source, [bf16(m, n), bf16(m, n), bf16(n)], peer, expert=expert)


def kl_with_gradient() -> Workload:
    m, v = size((1024, 128256), (5, 300))
    source = """def f(bfloat16(M,V) S, bfloat16(M,V) T) -> (Loss, dS) {
      TopS(m) max=! float(S(m,v))
      TopT(m) max=! float(T(m,v))
      ZS(m) +=! exp(S(m,v) - TopS(m))
      ZT(m) +=! exp(T(m,v) - TopT(m))
      LogS(m,v) = S(m,v) - TopS(m) - log(ZS(m))
      LogT(m,v) = T(m,v) - TopT(m) - log(ZT(m))
      Loss(m) +=! exp(LogT(m,v)) * (LogT(m,v) - LogS(m,v))
      dS(m,v) = bfloat16(exp(LogS(m,v)) - exp(LogT(m,v))) }"""

    def peer(s: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        log_s, log_t = s.float().log_softmax(-1), t.float().log_softmax(-1)
        return (log_t.exp() * (log_t - log_s)).sum(-1), (log_s.exp() - log_t.exp()).to(s.dtype)

    return Workload("kl_with_gradient", "fused", source, [bf16(m, v, scale=2)] * 2, peer)


def mla_decoding() -> Workload:
    b, h, t, c, r = size((32, 128, 4096, 512, 64), (2, 4, 24, 32, 8))
    source = f"""def f(bfloat16(B,H,D) Q, bfloat16(B,T,D) Cache) -> (O) {{
      Score(b,h,j) +=! float(Q(b,h,d)) * Cache(b,j,d) * 0.04
      Top(b,h) max=! Score(b,h,j)
      E(b,h,j) = exp(Score(b,h,j) - Top(b,h))
      Z(b,h) +=! E(b,h,j)
      O(b,h,c) +=! bfloat16(E(b,h,j) / Z(b,h)) * Cache(b,j,c) where c in 0:{c} }}"""
    return Workload(
        "mla_decoding", "fused", source, [bf16(b, h, c + r), bf16(b, t, c + r)],
        lambda q, cache: ((q @ cache.mT).float() * 0.04).softmax(-1).to(q.dtype) @ cache[..., :c],
        2 * b * h * t * (2 * c + r),
    )  # fmt: skip


@triton.jit
def window_kernel(
    QKV: tl.tensor, Bias: tl.tensor, Out: tl.tensor, SIDE: tl.constexpr, H: tl.constexpr, D: tl.constexpr
) -> None:
    h, x, y = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    i, j, d = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, D)
    pixel = (7 * y + i // 7) * SIDE + 7 * x + i % 7
    at = QKV + (pixel * 3 * H + h) * D + d
    q, k, v = tl.load(at, i < 49, 0), tl.load(at + H * D, i < 49, 0), tl.load(at + 2 * H * D, i < 49, 0)
    score = tl.dot(q, k.T) * D**-0.5 + tl.load(Bias + (h * 49 + i) * 49 + j, (i < 49) & (j < 49), -1e4)
    e = tl.exp(score - tl.max(score, 1, keep_dims=True))
    tl.store(Out + (pixel * H + h) * D + d, tl.dot(e.to(v.dtype), v) / tl.sum(e, 1, keep_dims=True), i < 49)


def window_attention() -> Workload:
    """Swin's first stage: windows of 7 x 7, read from the image and written back to it."""
    b, side, h, d = size((128, 56, 4, 32), (1, 14, 2, 16))
    n = side // 7
    source = """def f(bfloat16(B,Y,X,3,H,D) QKV, bfloat16(H,49,49) Bias) -> (O) {
      Dot(b,y,x,h,i,j) +=! float(QKV(b,7 * y + i / 7,7 * x + i % 7,0,h,d)) * QKV(b,7 * y + j / 7,7 * x + j % 7,1,h,d)
        where i in 0:49, j in 0:49
      Score(b,y,x,h,i,j) = Dot(b,y,x,h,i,j) * rsqrt(D) + Bias(h,i,j)
      Top(b,y,x,h,i) max=! Score(b,y,x,h,i,j)
      E(b,y,x,h,i,j) = exp(Score(b,y,x,h,i,j) - Top(b,y,x,h,i))
      Z(b,y,x,h,i) +=! E(b,y,x,h,i,j)
      P(b,y,x,h,i,j) = bfloat16(E(b,y,x,h,i,j) / Z(b,y,x,h,i))
      O(b,7 * y + i / 7,7 * x + i % 7,h,d) +=! P(b,y,x,h,i,j) * QKV(b,7 * y + j / 7,7 * x + j % 7,2,h,d) }"""

    def peer(qkv: Tensor, bias: Tensor) -> Tensor:
        q, k, v = qkv.view(b, n, 7, n, 7, 3, h, d).permute(5, 0, 1, 3, 6, 2, 4, 7).reshape(3, -1, h, 49, d)
        out = F.scaled_dot_product_attention(q, k, v, bias[None])
        return out.reshape(b, n, n, h, 7, 7, d).permute(0, 1, 4, 2, 5, 3, 6).reshape(b, side, side, h, d)

    def expert(qkv: Tensor, bias: Tensor) -> Tensor:
        out = qkv.new_empty(b, side, side, h, d)
        window_kernel[(h, n, b * n)](qkv, bias, out, side, h, d)
        return out

    return Workload(
        "window_attention", "fused", source, [bf16(b, side, side, 3, h, d), bf16(h, 49, 49)], peer, expert=expert
    )


@tuned("WIDTH", (32, 4, 3), (64, 4, 2), (64, 4, 3))
@triton.jit
def linear_attention_kernel(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Out: tl.tensor,
    C: tl.constexpr,
    L: tl.constexpr,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Some columns of one head's state stay in registers, from chunk to chunk."""
    i, d, e = tl.arange(0, L), tl.arange(0, D), tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    state = tl.zeros((D, WIDTH), tl.float32)
    for c in range(C):
        row = ((tl.program_id(1) * C + c) * L + i[:, None]) * D
        q, k, v = tl.load(Q + row + d), tl.load(K + row + d), tl.load(V + row + e)
        within = tl.where(i <= i[:, None], tl.dot(q, k.T), 0).to(v.dtype)
        tl.store(Out + row + e, tl.dot(within, v, tl.dot(q, state.to(q.dtype))))
        state = tl.dot(k.T, v, state)


def chunked_linear_attention() -> Workload:
    b, h, chunks, length, d = size((2, 16, 64, 64, 128), (1, 2, 3, 16, 64))
    source = """def f(bfloat16(B,H,C,L,D) Q, bfloat16(B,H,C,L,D) K, bfloat16(B,H,C,L,E) V) -> (O) {
      Own(b,h,c,d,e) +=! float(K(b,h,c,j,d)) * V(b,h,c,j,e)
      State(b,h,c,d,e) +=! p < c ? Own(b,h,p,d,e) : 0 where c in 0:C
      Dot(b,h,c,i,j) +=! Q(b,h,c,i,d) * K(b,h,c,j,d)
      Sum(b,h,c,i,e) +=! float(Q(b,h,c,i,d)) * bfloat16(State(b,h,c,d,e))
      Sum(b,h,c,i,e) += float(j <= i ? Dot(b,h,c,i,j) : 0) * V(b,h,c,j,e)
      O(b,h,c,i,e) = bfloat16(Sum(b,h,c,i,e)) }"""

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        own = (k.mT @ v).float()
        return q @ (own.cumsum(2) - own).to(q.dtype) + (q @ k.mT).tril() @ v

    def expert(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out = torch.empty_like(v)
        linear_attention_kernel[lambda tile: (d // tile["WIDTH"], b * h)](q, k, v, out, chunks, length, d)
        return out

    inputs, flops = [bf16(b, h, chunks, length, d)] * 3, 4 * b * h * chunks * length * d * (d + length)
    return Workload("chunked_linear_attention", "fused", source, inputs, peer, flops, expert=expert)


def qk_norm_rope() -> Workload:
    t, h, g, d, p = size((8192, 32, 8, 128, 32768), (7, 4, 2, 16, 50))
    source = f"""def f(bfloat16(T,A,D) QKV, bfloat16(D) Wq, bfloat16(D) Wk, float(P,E) Cos, float(P,E) Sin, int64(T) Pos)
        -> (bfloat16(T,{h},D) Q, bfloat16(T,{g},D) K) {{
      Square(t,a) +=! float(QKV(t,a,d)) * QKV(t,a,d) where a in 0:{h + g}
      U(t,a,d) = QKV(t,a,d) * rsqrt(Square(t,a) / D + 1e-6) * (a < {h} ? Wq(d) : Wk(d))
      R(t,a,d) = U(t,a,d) * Cos(Pos(t),d % E) + (d < E ? -U(t,a,d + E) : U(t,a,d - E)) * Sin(Pos(t),d % E)
      Q(t,a,d) = R(t,a,d)
      K(t,a,d) = R(t,a + {h},d) }}"""

    def peer(qkv: Tensor, wq: Tensor, wk: Tensor, cos: Tensor, sin: Tensor, pos: Tensor) -> tuple[Tensor, Tensor]:
        c, s = cos[pos].float()[:, None], sin[pos].float()[:, None]

        def turn(x: Tensor, w: Tensor) -> Tensor:
            low, high = F.rms_norm(x.float(), (d,), w.float(), 1e-6).chunk(2, -1)
            return torch.cat((low * c - high * s, high * c + low * s), -1).to(x.dtype)

        return turn(qkv[:, :h], wq), turn(qkv[:, h : h + g], wk)

    inputs = [bf16(t, h + 2 * g, d), bf16(d), bf16(d), f32(p, d // 2), f32(p, d // 2), integers(0, p, torch.int64, t)]
    return Workload("qk_norm_rope", "fused", source, inputs, peer, bytes=4 * t * (h + g + 1) * d)


def multi_lora() -> Workload:
    t, k, n, r, adapters = size((256, 4096, 4096, 16, 64), (6, 32, 24, 4, 3))
    source = """def f(bfloat16(T,K) X, bfloat16(T,N) Base, bfloat16(L,R,K) A, bfloat16(L,N,R) B, int64(T) Id) -> (Y) {
      Low(t,r) +=! X(t,k) * A(Id(t),r,k)
      Up(t,n) +=! float(Low(t,r)) * B(Id(t),n,r)
      Y(t,n) = bfloat16(Base(t,n) + 2 * Up(t,n)) }"""

    def peer(x: Tensor, base: Tensor, a: Tensor, b: Tensor, which: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # as sums, so that the gathers fuse
            low = (x[:, None].float() * a[which]).sum(-1)
            return (base + 2 * (low[:, None] * b[which]).sum(-1)).to(x.dtype)
        return base + 2 * (b[which] @ (a[which] @ x[..., None]))[..., 0]

    weights = [bf16(adapters, r, k, scale=0.02), bf16(adapters, n, r, scale=0.2)]
    return Workload(
        "multi_lora", "fused", source, [bf16(t, k), bf16(t, n), *weights, integers(0, adapters, torch.int64, t)], peer
    )


def delta_rule_step() -> Workload:
    """One token of gated DeltaNet."""
    b, h, d = size((64, 32, 128), (2, 2, 16))
    source = """def f(float(B,H,D,E) S, float(B,H,D) Q, float(B,H,D) K, float(B,H,E) V, float(B,H) Decay, float(B,H) Beta)
        -> (Next, O) {
      Old(b,h,e) +=! Decay(b,h) * S(b,h,d,e) * K(b,h,d)
      Next(b,h,d,e) = Decay(b,h) * S(b,h,d,e) + K(b,h,d) * Beta(b,h) * (V(b,h,e) - Old(b,h,e))
      O(b,h,e) +=! Next(b,h,d,e) * Q(b,h,d) }"""

    def peer(s: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        s = s * decay[..., None, None]
        s = s + k[..., None] * (beta[..., None] * (v - (s * k[..., None]).sum(2)))[:, :, None]
        return s, (s * q[..., None]).sum(2)

    inputs = [
        f32(b, h, d, d),
        f32(b, h, d),
        f32(b, h, d, scale=0.1),
        f32(b, h, d),
        *[uniform(0.5, 1, torch.float32, b, h)] * 2,
    ]
    return Workload("delta_rule_step", "fused", source, inputs, peer)


WORKLOADS = [
    rms_norm_backward(), kl_with_gradient(), mla_decoding(), window_attention(), chunked_linear_attention(),
    qk_norm_rope(), multi_lora(), delta_rule_step(),
]  # fmt: skip
