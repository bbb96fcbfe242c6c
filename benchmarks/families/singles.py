"""Single operators from KernelBench's level 1, spread over the kinds of operator: the family suite-1."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Maker, Workload, f32, integers

from families.common import gain, size, then, weights

WORKLOADS: list[Workload] = []


def add(name: str, source: str, inputs: list[Maker], peer: Callable[..., Tensor], flops: float = 0) -> None:
    WORKLOADS.append(Workload(name, "suite-1", source, inputs, peer, flops))


def matmul(name: str, full: tuple[int, int, int], small: tuple[int, int, int]) -> None:
    m, k, n = size(full, small)
    source = "def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }"
    add(name, source, [f32(m, k), f32(k, n)], lambda a, b: a @ b, 2 * m * k * n)


# fmt: off

# Matrix products

B, M, K, N = size((32, 512, 1024, 2048), (3, 8, 16, 32))
add("l1_3_batched_matmul", "def f(float(B,M,K) X, float(B,K,N) Y) -> (Z) { Z(b,m,n) +=! X(b,m,k) * Y(b,k,n) }",
    [f32(B, M, K), f32(B, K, N)], lambda x, y: x @ y, 2 * B * M * K * N)
matmul("l1_4_matvec", (128, 1048576, 1), (4, 512, 1))  # KernelBench's M is 2048.
matmul("l1_6_matmul_long_k", (256, 262144, 256), (8, 512, 8))  # KernelBench's K is twice this.
matmul("l1_7_matmul_short_k", (4096, 64, 32768), (32, 4, 64))  # KernelBench's M is 32768.
matmul("l1_8_matmul_irregular", (4103, 2949, 5921), (41, 29, 59))  # KernelBench's M is 8205.

N = size(4096, 24)
add("l1_12_diagonal_matmul", "def f(float(N) D, float(N,M) B) -> (C) { C(n,m) = D(n) * B(n,m) }",
    [f32(N), f32(N, N)], lambda d, b: d[:, None] * b)
add("l1_14_upper_matmul", """def f(float(N,N) A, float(N,N) B) -> (C) {
      P(i,j) +=! A(i,k) * B(k,j)
      C(i,j) = j >= i ? P(i,j) : 0 }""",
    [then(f32(N, N), torch.triu)] * 2, lambda a, b: (a @ b).triu(), N**3 / 3)
add("l1_15_lower_matmul", "def f(float(N,N) A, float(N,N) B) -> (C) { C(i,j) +=! j <= k && k <= i ? A(i,k) * B(k,j) : 0 }",
    [then(f32(N, N), torch.tril)] * 2, lambda a, b: (a @ b).tril(), N**3 / 3)

# Activations

ROWS = [f32(*size((128, 393216), (3, 200)))]
add("l1_23_softmax", """def f(float(M,N) X) -> (Y) {
      Top(m) max=! X(m,n)
      E(m,n) = exp(X(m,n) - Top(m))
      Z(m) +=! E(m,n)
      Y(m,n) = E(m,n) / Z(m) }""", ROWS, lambda x: x.softmax(1))
add("l1_26_gelu", "def f(float(M,N) X) -> (Y) { Y(m,n) = 0.5 * X(m,n) * (1 + erf(X(m,n) * 0.70710678)) }", ROWS, lambda x: F.gelu(x))
add("l1_29_softplus", "def f(float(M,N) X) -> (Y) { Y(m,n) = X(m,n) > 20 ? X(m,n) : log1p(exp(X(m,n))) }", ROWS, lambda x: F.softplus(x))

# Norms

SHAPE: tuple[int, ...] = size((4, 64, 512, 512), (3, 16, 6, 6))
C = SHAPE[1]
add("l1_33_batch_norm", """def f(float(N,C,H,W) X, float(C) Gamma, float(C) Beta) -> (Y) {
      Mean(c) +=! X(n,c,h,w) / (N * H * W)
      Var(c) +=! d * d / (N * H * W) where d = X(n,c,h,w) - Mean(c)
      Y(n,c,h,w) = (X(n,c,h,w) - Mean(c)) * rsqrt(Var(c) + 1e-5) * Gamma(c) + Beta(c) }""",
    [f32(*SHAPE), gain(f32, C), f32(C)], lambda x, g, b: F.batch_norm(x, None, None, g, b, training=True))
add("l1_35_group_norm", """def f(float(N,C,H,W) X, float(C) Gamma, float(C) Beta) -> (Y) {
      Mean(n,g) +=! X(n,g * (C / 8) + j,h,w) / (C / 8 * H * W) where j in 0:C / 8
      Var(n,g) +=! d * d / (C / 8 * H * W) where j in 0:C / 8, d = X(n,g * (C / 8) + j,h,w) - Mean(n,g)
      Y(n,c,h,w) = (X(n,c,h,w) - Mean(n,g)) * rsqrt(Var(n,g) + 1e-5) * Gamma(c) + Beta(c) where g = c / (C / 8) }""",
    [f32(*SHAPE), gain(f32, C), f32(C)], lambda x, g, b: F.group_norm(x, 8, g, b))
add("l1_36_rms_norm_channels", """def f(float(N,C,H,W) X) -> (Y) {
      Square(n,h,w) +=! X(n,c,h,w) * X(n,c,h,w)
      Y(n,c,h,w) = X(n,c,h,w) / sqrt(Square(n,h,w) / C + 1e-5) }""",
    [f32(*SHAPE)], lambda x: x * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt())
add("l1_38_l1_norm", """def f(float(M,N) X) -> (Y) {
      S(m) +=! fabs(X(m,n))
      Y(m,n) = X(m,n) / (S(m) / N) }""",
    [f32(*size((1024, 65535), (5, 63)))], lambda x: x / x.abs().mean(1, keepdim=True))
SHAPE = size((16, 64, 256, 256), (3, 4, 6, 6))
add("l1_40_layer_norm", """def f(float(N,C,H,W) X, float(C,H,W) Gamma, float(C,H,W) Beta) -> (Y) {
      Mean(n) +=! X(n,c,h,w) / (C * H * W)
      Var(n) +=! d * d / (C * H * W) where d = X(n,c,h,w) - Mean(n)
      Y(n,c,h,w) = (X(n,c,h,w) - Mean(n)) * rsqrt(Var(n) + 1e-5) * Gamma(c,h,w) + Beta(c,h,w) }""",
    [f32(*SHAPE), f32(*SHAPE[1:]), f32(*SHAPE[1:])], lambda x, g, b: F.layer_norm(x, g.shape, g, b))

# Pools

add("l1_41_max_pool1d", """def f(float(N,C,L) X) -> (Y) {
      Y(n,c,i) max=! p >= 0 && p < L ? X(n,c,p) : -inf where k in 0:8, i in 0:L + 8 - 21, p = i + 3 * k - 4 }""",
    [f32(*size((4, 192, 65536), (2, 3, 50)))], lambda x: F.max_pool1d(x, 8, 1, 4, 3))
add("l1_42_max_pool2d", """def f(float(N,C,H,W) X) -> (Y) {
      Y(n,c,h,w) max=! y >= 0 && y < H && x >= 0 && x < W ? X(n,c,y,x) : -inf
        where r in 0:4, s in 0:4, h in 0:H - 1, w in 0:W - 1, y = h + r - 1, x = w + s - 1 }""",
    [f32(*size((4, 64, 512, 512), (2, 3, 10, 12)))], lambda x: F.max_pool2d(x, 4, 1, 1))
add("l1_43_max_pool3d", """def f(float(N,C,D,H,W) X) -> (Y) {
      Y(n,c,d,h,w) max=! z >= 0 && z < D && y >= 0 && y < H && x >= 0 && x < W ? X(n,c,z,y,x) : -inf
        where q in 0:3, r in 0:3, s in 0:3, d in 0:(D - 5) / 2 + 1, h in 0:(H - 5) / 2 + 1, w in 0:(W - 5) / 2 + 1,
          z = 2 * d + 3 * q - 1, y = 2 * h + 3 * r - 1, x = 2 * w + 3 * s - 1 }""",
    [f32(*size((1, 32, 128, 128, 128), (2, 2, 10, 11, 12)))], lambda x: F.max_pool3d(x, 3, 2, 1, 3))
add("l1_45_avg_pool2d",  # KernelBench's C is 64.
    "def f(float(N,C,H,W) X) -> (Y) { Y(n,c,h,w) +=! X(n,c,11 * h + r,11 * w + s) / 121 where r in 0:11, s in 0:11 }",
    [f32(*size((1, 32, 2048, 2048), (2, 2, 24, 35)))], lambda x: F.avg_pool2d(x, 11))
add("l1_46_avg_pool3d", """def f(float(N,C,D,H,W) X) -> (Y) {
      P(n,c,d,h,w) = d >= 1 && d <= D && h >= 1 && h <= H && w >= 1 && w <= W ? X(n,c,d - 1,h - 1,w - 1) : 0
        where d in 0:D + 2, h in 0:H + 2, w in 0:W + 2
      Y(n,c,d,h,w) +=! P(n,c,2 * d + q,2 * h + r,2 * w + s) / 27 where q in 0:3, r in 0:3, s in 0:3 }""",
    [f32(*size((1, 32, 128, 128, 256), (2, 2, 6, 6, 12)))], lambda x: F.avg_pool3d(x, 3, 2, 1))

# Reductions

SLABS = [f32(*size((8, 4096, 4095), (2, 32, 31)))]
add("l1_47_sum_middle", "def f(float(B,M,N) X) -> (Y) { Y(b,0,n) +=! X(b,m,n) }", SLABS, lambda x: x.sum(1, keepdim=True))
add("l1_51_argmax_middle", """def f(float(B,M,N) X) -> (Y) {
      Top(b,n) max=! X(b,m,n)
      Arg(b,n) min=! X(b,m,n) == Top(b,n) ? m : M
      Y(b,n) = float(Arg(b,n)) }""", SLABS, lambda x: x.argmax(1).to(x.dtype))

# Convolutions

N, OUT, H = size((256, 96, 224), (2, 4, 32))
add("l1_50_conv2d_11x11", """def f(float(N,C,H,W) X, float(O,C,R,S) K, float(O) B) -> (Y) {
      P(n,c,h,w) = h >= 2 && h < H + 2 && w >= 2 && w < W + 2 ? X(n,c,h - 2,w - 2) : 0 where h in 0:H + 4, w in 0:W + 4
      Y(n,o,h,w) +=! P(n,c,4 * h + r,4 * w + s) * K(o,c,r,s)
      Y(n,o,h,w) = Y(n,o,h,w) + B(o) }""",
    [f32(N, 3, H, H), weights(f32, OUT, 3, 11, 11), f32(OUT)], lambda x, k, b: F.conv2d(x, k, b, 4, 2),
    2 * N * OUT * ((H - 7) // 4 + 1) ** 2 * 363)
N, OUT, H = size((8, 64, 64), (2, 4, 7))
add("l1_54_conv3d", "def f(float(N,C,D,H,W) X, float(O,C,Q,R,S) K) -> (Y) { Y(n,o,d,h,w) +=! X(n,c,d + q,h + r,w + s) * K(o,c,q,r,s) }",
    [f32(N, 3, H, H, H), weights(f32, OUT, 3, 3, 3, 3)], lambda x, k: F.conv3d(x, k), 2 * N * OUT * (H - 2) ** 3 * 81)
N, C, H = size((1, 64, 1024), (2, 4, 9))
add("l1_57_transposed2d", "def f(float(N,C,H,W) X, float(C,O,R,S) K) -> (Y) { Y(n,o,h + r,w + s) +=! X(n,c,h,w) * K(c,o,r,s) }",
    [f32(N, C, H, H), weights(f32, C, C, 3, 3)], lambda x, k: F.conv_transpose2d(x, k), 2 * N * C * C * H * H * 9)
N, C, D, H, W = size((8, 32, 12, 24, 48), (2, 8, 3, 4, 5))
add("l1_72_transposed3d_grouped", """def f(float(N,C,D,H,W) X, float(C,O,Q,R,S) K) -> (Y) {
      Full(n,g * O + o,2 * d + q,2 * h + r,2 * w + s) +=! X(n,g * (C / 4) + c,d,h,w) * K(g * (C / 4) + c,o,q,r,s)
        where g in 0:4, c in 0:C / 4
      Y(n,o,d,h,w) = Full(n,o,d + 1,h + 2,w + 3) where d in 0:2 * D, h in 0:2 * H, w in 0:2 * W }""",
    [f32(N, C, D, H, W), weights(f32, C, C // 4, 3, 5, 7)],
    lambda x, k: F.conv_transpose3d(x, k, None, 2, (1, 2, 3), 1, 4), 2 * N * C * (C // 4) * D * H * W * 105)
N, C, H, W = size((8, 32, 128, 256), (2, 8, 5, 6))
add("l1_75_transposed2d_grouped_dilated",  # This one gathers. The other transposed convolutions scatter.
    """def f(float(N,C,H,W) X, float(C,O,R,S) K) -> (Y) {
      Y(n,o,h,w) +=! (y % 2 == 0 && x % 3 == 0 && y >= 0 && y < 2 * H && x >= 0 && x < 3 * W ? X(n,i,y / 2,x / 3) : 0) * K(i,o % O,r,s)
        where o in 0:4 * O, c in 0:C / 4, h in 0:2 * H + 1, w in 0:3 * W - 2, i = o / O * (C / 4) + c, y = h + 1 - 2 * r, x = w + 2 - s }""",
    [f32(N, C, H, W), weights(f32, C, C // 2, 3, 5)],
    lambda x, k: F.conv_transpose2d(x, k, None, (2, 3), (1, 2), 0, 4, (2, 1)), 2 * N * C * (C // 2) * H * W * 15)
N, C, L = size((2, 64, 524280), (2, 4, 60))
add("l1_76_conv1d_dilated", "def f(float(N,C,L) X, float(O,C,R) K) -> (Y) { Y(n,o,i) +=! X(n,c,3 * i + 4 * r) * K(o,c,r) }",
    [f32(N, C, L), weights(f32, 2 * C, C, 3)], lambda x, k: F.conv1d(x, k, None, 3, 0, 4), 2 * N * 2 * C * C * 3 * ((L - 9) // 3 + 1))
N, C, H = size((2, 32, 512), (2, 3, 24))
add("l1_80_conv2d_dilated", """def f(float(N,C,H,W) X, float(O,C,R,S) K) -> (Y) {
      Y(n,o,h,w) +=! (y >= 0 && y < H && x >= 0 && x < W ? X(n,c,y,x) : 0) * K(o,c,r,s)
        where h in 0:H + 4 - 2 * (R - 1), w in 0:W + 8 - 3 * (S - 1), y = h + 2 * r - 2, x = w + 3 * s - 4 }""",
    [f32(N, C, H, H), weights(f32, 2 * C, C, 5, 9)], lambda x, k: F.conv2d(x, k, None, 1, (2, 4), (2, 3)),
    2 * N * 2 * C * C * 45 * (H - 4) * (H - 16))
N, C, H, W = size((4, 32, 64, 128), (2, 3, 4, 6))
add("l1_81_transposed2d_stride5", """def f(float(N,C,H,W) X, float(C,O,R,S) K) -> (Y) {
      Full(n,o,5 * h + 2 * r,5 * w + 2 * s) +=! X(n,c,h,w) * K(c,o,r,s)
      Y(n,o,h,w) = Full(n,o,h + 1,w + 1) where h in 0:5 * H - 2, w in 0:5 * W - 2 }""",
    [f32(N, C, H, W), weights(f32, C, 2 * C, 3, 3)], lambda x, k: F.conv_transpose2d(x, k, None, 5, 1, 0, 1, 2),
    2 * N * 2 * C * C * H * W * 9)
N, C, H = size((4, 64, 512), (2, 3, 10))
add("l1_82_depthwise", "def f(float(N,C,H,W) X, float(C,R,S) K) -> (Y) { Y(n,c,h,w) +=! X(n,c,h + r,w + s) * K(c,r,s) }",
    [f32(N, C, H, H), weights(f32, C, 3, 3)], lambda x, k: F.conv2d(x, k[:, None], groups=len(k)))
N = 2
add("l1_86_separable", """def f(float(N,C,H,W) X, float(C,3,3) K, float(O,C) P) -> (Y) {
      T(n,c,h,w) +=! (y >= 0 && y < H && x >= 0 && x < W ? X(n,c,y,x) : 0) * K(c,r,s)
        where h in 0:H, w in 0:W, y = h + r - 1, x = w + s - 1
      Y(n,o,h,w) +=! T(n,c,h,w) * P(o,c) }""",
    [f32(N, C, H, H), weights(f32, C, 3, 3), weights(f32, 2 * C, C)],
    lambda x, k, p: F.conv2d(F.conv2d(x, k[:, None], padding=1, groups=len(k)), p[..., None, None]), 2 * N * C * H * H * (9 + 2 * C))

# Scans. The first is a masked sum, quadratic as written, and so has few rows. The second is written in blocks.

add("l1_89_cumsum", "def f(float(B,N) X) -> (Y) { Y(b,i) +=! j <= i ? X(b,j) : 0 where i in 0:N }",
    [f32(*size((32, 32768), (3, 100)))], lambda x: x.cumsum(1))
add("l1_91_reverse_cumsum_blocked", """def f(float(B,N) X) -> (Y) {
      Within(b,p,i) +=! j >= i ? X(b,128 * p + j) : 0 where p in 0:N / 128, i in 0:128, j in 0:128
      After(b,p) +=! q > p ? Within(b,q,0) : 0 where p in 0:N / 128
      Y(b,i) = Within(b,i / 128,i % 128) + After(b,i / 128) }""",
    [f32(*size((1024, 32768), (3, 384)))], lambda x: x.flip(1).cumsum(1).flip(1))

# Losses and attention

M, N = size((32768, 4096), (9, 20))
add("l1_95_cross_entropy", """def f(float(M,V) X, int64(M) Label) -> (Loss) {
      Top(m) max=! X(m,v)
      Z(m) +=! exp(X(m,v) - Top(m))
      Loss +=! (log(Z(m)) + Top(m) - X(m,Label(m))) / M }""",
    [f32(M, N), integers(0, N, torch.int64, M)], lambda x, label: F.cross_entropy(x, label))
SHAPE = size((1, 32, 512, 1024), (2, 2, 8, 16))
add("l1_97_attention", """def f(float(B,H,S,D) Q, float(B,H,S,D) K, float(B,H,S,D) V) -> (O) {
      Dot(b,h,i,j) +=! Q(b,h,i,d) * K(b,h,j,d)
      Score(b,h,i,j) = Dot(b,h,i,j) * rsqrt(float(D))
      Top(b,h,i) max=! Score(b,h,i,j)
      E(b,h,i,j) = exp(Score(b,h,i,j) - Top(b,h,i))
      Z(b,h,i) +=! E(b,h,i,j)
      O(b,h,i,d) +=! E(b,h,i,j) / Z(b,h,i) * V(b,h,j,d) }""",
    [f32(*SHAPE)] * 3, lambda q, k, v: F.scaled_dot_product_attention(q, k, v), 4 * math.prod(SHAPE) * SHAPE[2])
add("l1_98_kl_divergence", """def f(float(M,N) P, float(M,N) T) -> (Loss) {
      Sum +=! T(m,n) * (log(T(m,n)) - log(P(m,n)))
      Loss = Sum / M }""",
    [then(f32(*size((4096, 16384), (5, 30))), lambda x: x.softmax(1))] * 2, lambda p, t: F.kl_div(p.log(), t, reduction="batchmean"))
add("l1_99_triplet_loss", """def f(float(M,D) A, float(M,D) P, float(M,D) N) -> (Loss) {
      Near(m) +=! e * e where e = A(m,d) - P(m,d) + 1e-6
      Far(m) +=! e * e where e = A(m,d) - N(m,d) + 1e-6
      Loss +=! fmax(sqrt(Near(m)) - sqrt(Far(m)) + 1, 0) / M }""",
    [f32(*size((4096, 8192), (9, 30)))] * 3, lambda a, p, n: F.triplet_margin_loss(a, p, n))
