"""A layer and the operators after it: the family suite-2.

These are every third problem of KernelBench's level 2, from the first, in bfloat16 and float by turns.
"""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor
from workloads import Maker, Workload, bf16, f32

from families.common import Normal, gain, size
from families.layers import convolution, dense, transposed

WORKLOADS: list[Workload] = []
add = WORKLOADS.append


def affine(make: Normal, axis: str, n: int) -> dict[str, Maker]:
    return {f"({axis}) Gamma": gain(make, n), f"({axis}) Beta": make(n, scale=0.2)}


def channel(v: Tensor, x: Tensor) -> Tensor:
    return v.view(-1, *[1] * (x.dim() - 2))


def batch_norm(x: Tensor, g: Tensor, b: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, g, b, training=True)


def clamped_log_sum_mish(t: Tensor) -> Tensor:
    s = (4 * t).clamp(-10, 10).logsumexp(1, keepdim=True)
    return s * F.mish(s)


def log_sum_gate(t: Tensor, b: Tensor) -> Tensor:
    s = t.logsumexp(1, keepdim=True)
    return (s * (s + 3).sigmoid() / 6 - b).clamp(-1, 1)


# fmt: off

OUT = size(128, 8)
add(convolution("l2_1_conv_relu_bias", bf16, size((32, 64, 128, 128), (2, 4, 9, 9)), OUT, {"(O) Bias": bf16(OUT)}, """
      Y(n,o,h,w) = bfloat16(fmax(T(n,o,h,w), 0) + float(Bias(o)))""", lambda t, b: t.relu() + channel(b, t)))
add(convolution("l2_4_conv_mish_mish", f32, size((4, 64, 256, 256), (2, 4, 9, 9)), OUT, {}, """
      U(n,o,h,w) = T(n,o,h,w) * tanh(log1p(exp(T(n,o,h,w))))
      Y(n,o,h,w) = U(n,o,h,w) * tanh(log1p(exp(U(n,o,h,w))))""", lambda t: F.mish(F.mish(t))))
OUT = size(32, 4)
add(convolution("l2_7_conv3d_activations", bf16, size((16, 8, 32, 64, 64), (2, 2, 5, 7, 7)), OUT, {"(O) Bias": bf16(OUT, scale=0.2)}, """
      Y(n,o,d,h,w) = bfloat16(1 / (1 + exp(-g)) + float(Bias(o)))
        where a = fmax(T(n,o,d,h,w), 0), l = a > 0 ? a : 0.01 * a, g = 0.5 * l * (1 + erf(l * 0.70710678))""",
    lambda t, b: F.gelu(F.leaky_relu(t.relu())).sigmoid() + channel(b, t)))
OUT = size(64, 8)
add(transposed("l2_10_transposed_pool_mean", f32, size((16, 64, 256, 256), (2, 4, 8, 8)), OUT, {}, """
      P(n,o,h,w) max=! T(n,o,2 * h + i,2 * w + j) where i in 0:2, j in 0:2
      Sum(n,o) +=! fmin(fmax(P(n,o,h,w), -1), 1)
      Y(n,o,0,0) = tanh(Sum(n,o) / ((H / 2) * (W / 2)))""",
    lambda t: F.max_pool2d(t, 2).clamp(-1, 1).mean((2, 3), keepdim=True).tanh(), pad=1))
add(transposed("l2_13_transposed3d_mean_softmax", bf16, size((2, 16, 32, 128, 128), (2, 3, 4, 6, 6)), OUT, {"(O) Bias": bf16(OUT, scale=0.2)}, """
      A(n,o,h,w) +=! T(n,o,d,h,w) / D
      A(n,o,h,w) = A(n,o,h,w) + float(Bias(o))
      Top(n,h,w) max=! A(n,o,h,w)
      E(n,o,h,w) = exp(A(n,o,h,w) - Top(n,h,w))
      Z(n,h,w) +=! E(n,o,h,w)
      Y(n,o,0,h,w) = bfloat16(2 * tanh(E(n,o,h,w) / Z(n,h,w)))""",
    lambda t, b: 2 * (t.mean(2, keepdim=True) + channel(b, t)).softmax(1).tanh(), pad=1))
add(transposed("l2_16_transposed_mish_clamp", f32, size((16, 64, 128, 128), (2, 4, 6, 6)), OUT, {}, """
      Y(n,o,h,w) = 2 * fmin(fmax(t * tanh(log1p(exp(t))) + 0.5, -1), 1) where t = T(n,o,h,w)""",
    lambda t: 2 * (F.mish(t) + 0.5).clamp(-1, 1), stride=2, pad=1, more_pad=1))
OUT = size(64, 16)
add(transposed("l2_19_transposed_gelu_group_norm", bf16, size((16, 64, 256, 256), (2, 4, 6, 6)), OUT, affine(bf16, "O", OUT), """
      A(n,o,h,w) = 0.5 * T(n,o,h,w) * (1 + erf(T(n,o,h,w) * 0.70710678))
      Mean(n,g) +=! A(n,g * (O / 8) + j,h,w) / (O / 8 * (H + 2) * (W + 2)) where j in 0:O / 8
      Var(n,g) +=! e * e / (O / 8 * (H + 2) * (W + 2)) where j in 0:O / 8, e = A(n,g * (O / 8) + j,h,w) - Mean(n,g)
      Y(n,o,h,w) = bfloat16((A(n,o,h,w) - Mean(n,g)) * rsqrt(Var(n,g) + 1e-5) * float(Gamma(o)) + float(Beta(o))) where g = o / (O / 8)""",
    lambda t, g, b: F.group_norm(F.gelu(t), 8, g, b)))
WIDE = M, K, N = size((1024, 8192, 8192), (6, 24, 64))
add(dense("l2_22_gemm_clamp_logsumexp", f32, WIDE, {}, """
      A(m,n) = fmin(fmax(t + t, -10), 10) where t = 2 * T(m,n)
      Top(m) max=! A(m,n)
      Z(m) +=! exp(A(m,n) - Top(m))
      Y(m,0) = s * s * tanh(log1p(exp(s))) where s = Top(m) + log(Z(m))""", clamped_log_sum_mish))
add(convolution("l2_25_conv_min_tanh", bf16, size((32, 16, 256, 256), (2, 4, 9, 9)), size(64, 4), {}, """
      Low(n,h,w) min=! T(n,o,h,w)
      Y(n,0,h,w) = bfloat16(tanh(tanh(Low(n,h,w))))""", lambda t: t.amin(1, keepdim=True).tanh().tanh()))
add(dense("l2_28_gemm_norm_residual", f32, WIDE, {"(M,N) R": f32(M, N)}, """
      Mean(m) +=! T(m,n) / N
      Var(m) +=! e * e / N where e = T(m,n) - Mean(m)
      Y(m,n) = ((T(m,n) - Mean(m)) * rsqrt(Var(m) + 1e-5) + R(m,n)) * R(m,n)""",
    lambda t, r: (F.layer_norm(t, t.shape[1:]) + r) * r))
OUT = size(128, 8)
add(convolution("l2_31_conv_min_bias", bf16, size((32, 64, 128, 128), (2, 4, 9, 9)), OUT, {"(O) Bias": bf16(OUT)}, """
      Y(n,o,h,w) = bfloat16(2 * (fmin(T(n,o,h,w), 0.5) + float(Bias(o))))""", lambda t, b: 2 * (t.clamp(max=0.5) + channel(b, t))))
SHAPE: tuple[int, ...] = size((8, 32, 16, 32, 32), (2, 3, 3, 4, 4))
add(transposed("l2_34_transposed3d_layer_norm", f32, SHAPE, size(64, 8), affine(f32, "L", 2 * SHAPE[-1]), """
      Mean(n,o,d,h) +=! T(n,o,d,h,w) / L
      Var(n,o,d,h) +=! e * e / L where e = T(n,o,d,h,w) - Mean(n,o,d,h)
      Y(n,o,d,h,w) = 0.5 * a * (1 + erf(a * 0.70710678))
        where a = (T(n,o,d,h,w) - Mean(n,o,d,h)) * rsqrt(Var(n,o,d,h) + 1e-5) * Gamma(w) + Beta(w)""",
    lambda t, g, b: F.gelu(F.layer_norm(t, g.shape, g, b)), width=4, stride=2, pad=1))
SHAPE = size((16384, 1024, 4096), (6, 24, 128))
add(dense("l2_37_gemm_swish_group_norm", bf16, SHAPE, {"(N) Bias": bf16(SHAPE[2]), **affine(bf16, "N", SHAPE[2])}, """
      A(m,n) = T(m,n) / (1 + exp(-T(m,n))) + float(Bias(n))
      Mean(m,g) +=! A(m,64 * g + j) / 64 where j in 0:64
      Var(m,g) +=! e * e / 64 where j in 0:64, e = A(m,64 * g + j) - Mean(m,g)
      Y(m,n) = bfloat16((A(m,n) - Mean(m,n / 64)) * rsqrt(Var(m,n / 64) + 1e-5) * float(Gamma(n)) + float(Beta(n)))""",
    lambda t, bias, g, b: F.group_norm(F.silu(t) + bias, len(g) // 64, g, b)))
add(dense("l2_40_gemm_scale_residual", f32, size((4096, 4096, 4096), (6, 24, 32)), {}, """
      Y(m,n) = 0.5 * T(m,n) + T(m,n)""", lambda t: 0.5 * t + t))
add(convolution("l2_43_conv3d_pool_logsumexp", bf16, size((2, 32, 32, 128, 128), (2, 3, 4, 6, 6)), size(64, 4), {}, """
      P(n,o,d,h,w) max=! T(n,o,2 * d + i,2 * h + j,2 * w + k) where i in 0:2, j in 0:2, k in 0:2
      Top(n,d,h,w) max=! P(n,o,d,h,w)
      Z(n,d,h,w) +=! exp(P(n,o,d,h,w) - Top(n,d,h,w))
      Y(n,0,d,h,w) = bfloat16(fmax(Top(n,d,h,w) + log(Z(n,d,h,w)), 0))""",
    lambda t: F.max_pool3d(t, 2).logsumexp(1, keepdim=True).relu(), pad=1))
add(convolution("l2_46_conv_tanh_avg_pool", f32, size((32, 64, 128, 128), (2, 4, 10, 10)), OUT, {}, """
      A(n,o,h,w) = tanh(T(n,o,h,w) - 0.5) - 0.2
      Y(n,o,h,w) +=! A(n,o,2 * h + i,2 * w + j) / 4 where i in 0:2, j in 0:2""", lambda t: F.avg_pool2d((t - 0.5).tanh() - 0.2, 2)))
add(transposed("l2_49_transposed3d_softmax", bf16, size((8, 32, 16, 32, 32), (2, 3, 3, 4, 4)), size(64, 4), {}, """
      Top(n,d,h,w) max=! T(n,o,d,h,w)
      E(n,o,d,h,w) = exp(T(n,o,d,h,w) - Top(n,d,h,w))
      Z(n,d,h,w) +=! E(n,o,d,h,w)
      Y(n,o,d,h,w) = bfloat16(1 / (1 + exp(-E(n,o,d,h,w) / Z(n,d,h,w))))""",
    lambda t: t.softmax(1).sigmoid(), stride=2, pad=1, more_pad=1))
add(convolution("l2_52_conv_mish_batch_norm", f32, size((16, 64, 128, 128), (2, 4, 9, 9)), OUT, affine(f32, "O", OUT), """
      A(n,o,h,w) = T(n,o,h,w) * tanh(log1p(exp(T(n,o,h,w))))
      Mean(o) +=! A(n,o,h,w) / (N * (H - 2) * (W - 2))
      Var(o) +=! e * e / (N * (H - 2) * (W - 2)) where e = A(n,o,h,w) - Mean(o)
      Y(n,o,h,w) = (A(n,o,h,w) - Mean(o)) * rsqrt(Var(o) + 1e-5) * Gamma(o) + Beta(o)""", lambda t, g, b: batch_norm(F.mish(t), g, b)))
add(dense("l2_55_gemm_pool_sum", bf16, size((128, 32768, 8192), (6, 24, 64)), {},  # KernelBench's N is 32768.
    """
      P(m,i) max=! T(m,2 * i + j) where j in 0:2
      Sum(m) +=! P(m,i)
      Y(m) = bfloat16(0.5 * Sum(m))""", lambda t: 0.5 * F.max_pool1d(t[:, None], 2).sum((1, 2))))
add(transposed("l2_58_transposed3d_logsumexp", f32, size((64, 3, 16, 32, 32), (2, 3, 3, 4, 4)), size(16, 4), {"(1) Bias": f32(1, scale=0.05)}, """
      Top(n,d,h,w) max=! T(n,o,d,h,w)
      Z(n,d,h,w) +=! exp(T(n,o,d,h,w) - Top(n,d,h,w))
      Y(n,0,d,h,w) = fmin(fmax(l / (1 + exp(-l - 3)) / 6 - Bias(0), -1), 1) where l = Top(n,d,h,w) + log(Z(n,d,h,w))""",
    log_sum_gate, stride=2, pad=1))
OUT = size(128, 16)
add(transposed("l2_61_transposed3d_group_norm", bf16, size((16, 64, 32, 32, 32), (2, 3, 3, 4, 4)), OUT, affine(bf16, "O", OUT), """
      A(n,o,d,h,w) = fmax(T(n,o,d,h,w), 0)
      Mean(n,g) +=! A(n,g * (O / 8) + j,d,h,w) / (O / 8 * (D + 2) * (H + 2) * (W + 2)) where j in 0:O / 8
      Var(n,g) +=! e * e / (O / 8 * (D + 2) * (H + 2) * (W + 2)) where j in 0:O / 8, e = A(n,g * (O / 8) + j,d,h,w) - Mean(n,g)
      Y(n,o,d,h,w) = bfloat16((A(n,o,d,h,w) - Mean(n,g)) * rsqrt(Var(n,g) + 1e-5) * float(Gamma(o)) + float(Beta(o))) where g = o / (O / 8)""",
    lambda t, g, b: F.group_norm(t.relu(), 8, g, b), bias=False))
add(dense("l2_64_gemm_logsumexp_gelu", f32, WIDE, {}, """
      Top(m) max=! T(m,n)
      Z(m) +=! exp(T(m,n) - Top(m))
      Y(m,0) = 0.5 * g * (1 + erf(g * 0.70710678))
        where s = Top(m) + log(Z(m)), a = s > 0 ? s : 0.01 * s, l = a > 0 ? a : 0.01 * a, g = 0.5 * l * (1 + erf(l * 0.70710678))""",
    lambda t: F.gelu(F.gelu(F.leaky_relu(F.leaky_relu(t.logsumexp(1, keepdim=True)))))))
OUT = size(64, 8)
add(convolution("l2_67_conv_gelu_mean", bf16, size((32, 8, 256, 256), (2, 4, 9, 9)), OUT, {}, """
      Sum(n,o) +=! 0.5 * T(n,o,h,w) * (1 + erf(T(n,o,h,w) * 0.70710678))
      Y(n,o) = bfloat16(Sum(n,o) / ((H - 2) * (W - 2)))""", lambda t: F.gelu(t).mean((2, 3))))
add(dense("l2_70_gemm_sigmoid_residual", f32, WIDE, {}, """
      Y(m,n) = 2 / (1 + exp(-T(m,n))) + T(m,n)""", lambda t: 2 * t.sigmoid() + t))
add(convolution("l2_73_conv_batch_norm", bf16, size((64, 8, 128, 128), (2, 4, 9, 9)), OUT, affine(bf16, "O", OUT), """
      Mean(o) +=! T(n,o,h,w) / (N * (H - 2) * (W - 2))
      Var(o) +=! e * e / (N * (H - 2) * (W - 2)) where e = T(n,o,h,w) - Mean(o)
      Y(n,o,h,w) = bfloat16(2 * ((T(n,o,h,w) - Mean(o)) * rsqrt(Var(o) + 1e-5) * float(Gamma(o)) + float(Beta(o))))""",
    lambda t, g, b: 2 * batch_norm(t, g, b)))
add(dense("l2_76_gemm_relu", f32, WIDE, {}, """
      Y(m,n) = fmax(T(m,n), 0)""", lambda t: t.relu()))
add(convolution("l2_79_conv3d_instance_norm_max", bf16, size((128, 3, 16, 32, 32), (2, 3, 5, 6, 6)), size(16, 4),
    {"(O) Scale": gain(bf16, size(16, 4))}, """
      A(n,o,d,h,w) = T(n,o,d,h,w) * float(Scale(o))
      Mean(n,o) +=! A(n,o,d,h,w) / ((D - 2) * (H - 2) * (W - 2))
      Var(n,o) +=! e * e / ((D - 2) * (H - 2) * (W - 2)) where e = A(n,o,d,h,w) - Mean(n,o)
      Top(n,d,h,w) max=! fmin(fmax((A(n,o,d,h,w) - Mean(n,o)) * rsqrt(Var(n,o) + 1e-5), -1), 1) * float(Scale(o))
      Y(n,d,h,w) = bfloat16(Top(n,d,h,w))""",
    lambda t, s: (F.instance_norm(t * channel(s, t)).clamp(-1, 1) * channel(s, t)).amax(1)))
add(convolution("l2_82_conv_tanh_max_pool", f32, size((16, 8, 256, 256), (2, 4, 12, 12)), OUT, {"(O) Bias": f32(OUT)}, """
      A(n,o,h,w) = 2 * tanh(T(n,o,h,w)) + Bias(o)
      Y(n,o,h,w) max=! A(n,o,4 * h + i,4 * w + j) where i in 0:4, j in 0:4""", lambda t, b: F.max_pool2d(2 * t.tanh() + channel(b, t), 4)))
OUT = size(64, 32)
add(convolution("l2_85_conv_group_norm_pool", bf16, size((128, 8, 128, 128), (2, 4, 12, 12)), OUT,
    {**affine(bf16, "O", OUT), "(O) Scale": bf16(OUT, scale=0.4)}, """
      Mean(n,g) +=! T(n,g * (O / 16) + j,h,w) / (O / 16 * (H - 2) * (W - 2)) where j in 0:O / 16
      Var(n,g) +=! e * e / (O / 16 * (H - 2) * (W - 2)) where j in 0:O / 16, e = T(n,g * (O / 16) + j,h,w) - Mean(n,g)
      A(n,o,h,w) = ((T(n,o,h,w) - Mean(n,g)) * rsqrt(Var(n,g) + 1e-5) * float(Gamma(o)) + float(Beta(o))) * float(Scale(o)) where g = o / (O / 16)
      P(n,o,h,w) max=! A(n,o,4 * h + i,4 * w + j) where i in 0:4, j in 0:4
      Y(n,o,h,w) = bfloat16(fmin(fmax(P(n,o,h,w), 0), 1))""",
    lambda t, g, b, s: F.max_pool2d(F.group_norm(t, 16, g, b) * channel(s, t), 4).clamp(0, 1)))
add(dense("l2_88_gemm_group_norm_swish", f32, WIDE, {**affine(f32, "N", N), "(N) Scale": f32(N)}, """
      Mean(m,g) +=! T(m,32 * g + j) / 32 where j in 0:32
      Var(m,g) +=! e * e / 32 where j in 0:32, e = T(m,32 * g + j) - Mean(m,g)
      A(m,n) = (T(m,n) - Mean(m,n / 32)) * rsqrt(Var(m,n / 32) + 1e-5) * Gamma(n) + Beta(n)
      U(m,n) = A(m,n) / (1 + exp(-A(m,n))) * Scale(n)
      Y(m,n) = U(m,n) / (1 + exp(-U(m,n)))""", lambda t, g, b, s: F.silu(F.silu(F.group_norm(t, len(g) // 32, g, b)) * s)))
OUT = size(128, 4)
add(transposed("l2_91_transposed_softmax_sigmoid", bf16, size((32, 64, 64, 64), (2, 4, 5, 5)), OUT, {"(O) Bias": bf16(OUT)}, """
      Top(n,h,w) max=! T(n,o,h,w)
      E(n,o,h,w) = exp(T(n,o,h,w) - Top(n,h,w))
      Z(n,h,w) +=! E(n,o,h,w)
      Y(n,o,h,w) = bfloat16(1 / (1 + exp(-2 * (E(n,o,h,w) / Z(n,h,w) + float(Bias(o))))))""",
    lambda t, b: (2 * (t.softmax(1) + channel(b, t))).sigmoid(), width=4, stride=2, pad=1, more_pad=1))
add(dense("l2_94_gemm_mish_group_norm", f32, WIDE, {"(N) Bias": f32(N), **affine(f32, "N", N)}, """
      A(m,n) = t * tanh(log1p(exp(t))) where t = fmin(fmax(T(m,n) + Bias(n), -1), 1)
      Mean(m,g) +=! A(m,32 * g + j) / 32 where j in 0:32
      Var(m,g) +=! e * e / 32 where j in 0:32, e = A(m,32 * g + j) - Mean(m,g)
      Y(m,n) = (A(m,n) - Mean(m,n / 32)) * rsqrt(Var(m,n / 32) + 1e-5) * Gamma(n) + Beta(n)""",
    lambda t, bias, g, b: F.group_norm(F.mish((t + bias).clamp(-1, 1)), len(g) // 32, g, b)))
add(dense("l2_97_gemm_batch_norm_swish", bf16, WIDE, {**affine(bf16, "N", N), "(1) Bias": bf16(1, scale=0.2)}, """
      Mean(n) +=! T(m,n) / M
      Var(n) +=! e * e / M where e = T(m,n) - Mean(n)
      A(m,n) = (T(m,n) - Mean(n)) * rsqrt(Var(n) + 1e-5) * float(Gamma(n)) + float(Beta(n)) + float(Bias(0))
      Y(m,n) = bfloat16(A(m,n) / (1 + exp(-A(m,n))))""", lambda t, g, b, bias: F.silu(batch_norm(t, g, b) + bias)))
add(transposed("l2_100_transposed3d_clamp", f32, size((1, 64, 24, 48, 48), (2, 3, 3, 4, 4)), OUT, {}, """
      Y(n,o,d,h,w) = fmax(T(n,o,d,h,w), -1) / 2""", lambda t: t.clamp(min=-1) / 2, stride=2, pad=1))
