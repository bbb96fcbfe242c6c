"""The three layers that the sequences of suite-2 start with.

Each leaves its result in the float temporary T, from which the statements of `tail` compute the output Y.
`extra` maps the sizes and name of each further input to its maker. `peer` is given T and those inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor
from workloads import Maker, Workload, f32

from families.common import Normal, weights

Peer = Callable[..., Tensor]


def sequence(
    name: str,
    make: Normal,
    signature: list[str],
    head: str,
    inputs: list[Maker],
    flops: float,
    extra: dict[str, Maker],
    tail: str,
    peer: Peer,
) -> Workload:
    kind = "float" if make is f32 else "bfloat16"
    parameters = ", ".join(f"{kind}{parameter}" for parameter in [*signature, *extra])
    source = f"def f({parameters}) -> (Y) {{\n      {head}{tail} }}"
    return Workload(name, "suite-2", source, [*inputs, *extra.values()], peer, flops)


def widened(make: Normal, read: str) -> str:
    return read if make is f32 else f"float({read})"


def dense(name: str, make: Normal, shape: tuple[int, ...], extra: dict[str, Maker], tail: str, peer: Peer) -> Workload:
    m, k, n = shape
    head = f"""T(m,n) +=! {widened(make, "X(m,k)")} * {widened(make, "W(n,k)")}
      T(m,n) = T(m,n) + {widened(make, "B(n)")}"""
    inputs = [make(m, k), weights(make, n, k), make(n, scale=0.1)]
    return sequence(
        name,
        make,
        ["(M,K) X", "(N,K) W", "(N) B"],
        head,
        inputs,
        2 * m * k * n,
        extra,
        tail,
        lambda x, w, b, *more: peer(F.linear(x, w, b), *more),
    )


def convolution(
    name: str,
    make: Normal,
    shape: tuple[int, ...],
    out: int,
    extra: dict[str, Maker],
    tail: str,
    peer: Peer,
    pad: int = 0,
) -> Workload:
    """Three taps along each axis."""
    rank = len(shape) - 2
    at, taps, point = "dhw"[-rank:], "qrs"[-rank:], ",".join("dhw"[-rank:])
    head, read = "", "X"
    if pad:
        inside = " && ".join(f"{i} >= {pad} && {i} < {i.upper()} + {pad}" for i in at)
        ranges = ", ".join(f"{i} in 0:{i.upper()} + {2 * pad}" for i in at)
        shifted = ",".join(f"{i} - {pad}" for i in at)
        head, read = f"Padded(n,c,{point}) = {inside} ? X(n,c,{shifted}) : 0\n        where {ranges}\n      ", "Padded"
    image = f"{read}(n,c,{','.join(f'{i} + {t}' for i, t in zip(at, taps))})"
    head += f"""T(n,o,{point}) +=! {widened(make, image)} * {widened(make, f"K(o,c,{','.join(taps)})")}
      T(n,o,{point}) = T(n,o,{point}) + {widened(make, "B(o)")}"""
    signature = [f"(N,C,{point.upper()}) X", f"(O,C,{','.join(taps).upper()}) K", "(O) B"]
    inputs = [make(*shape), weights(make, out, shape[1], *[3] * rank), make(out, scale=0.1)]
    flops = 2 * shape[0] * shape[1] * out * math.prod(3 * (side + 2 * pad - 2) for side in shape[2:])
    layer = F.conv2d if rank == 2 else F.conv3d
    return sequence(
        name,
        make,
        signature,
        head,
        inputs,
        flops,
        extra,
        tail,
        lambda x, k, b, *more: peer(layer(x, k, b, 1, pad), *more),
    )


def transposed(
    name: str,
    make: Normal,
    shape: tuple[int, ...],
    out: int,
    extra: dict[str, Maker],
    tail: str,
    peer: Peer,
    width: int = 3,
    stride: int = 1,
    pad: int = 0,
    more_pad: int = 0,
    bias: bool = True,
) -> Workload:
    """Scatters into the whole result, and then crops it."""
    rank = len(shape) - 2
    at, taps, point = "dhw"[-rank:], "qrs"[-rank:], ",".join("dhw"[-rank:])
    times = "" if stride == 1 else f"{stride} * "
    target = ",".join(f"{times}{i} + {t}" for i, t in zip(at, taps))
    product = f"""{widened(make, f"X(n,c,{point})")} * {widened(make, f"K(c,o,{','.join(taps)})")}"""
    offset = f" + {widened(make, 'B(o)')}" if bias else ""
    if pad:
        ranges = ", ".join(f"{i} in 0:{times}({i.upper()} - 1) + {width - 2 * pad + more_pad}" for i in at)
        head = f"""Full(n,o,{target}) +=! {product}
      T(n,o,{point}) = Full(n,o,{",".join(f"{i} + {pad}" for i in at)}){offset} where {ranges}"""
    else:
        head = f"T(n,o,{target}) +=! {product}" + (f"\n      T(n,o,{point}) = T(n,o,{point}){offset}" if bias else "")
    signature = [f"(N,C,{point.upper()}) X", f"(C,O,{','.join(taps).upper()}) K", "(O) B"][: 2 + bias]
    kernel = weights(make, shape[1], out, *[width] * rank, fan_in=shape[1] * (width / stride) ** rank)
    inputs = [make(*shape), kernel, make(out, scale=0.1)][: 2 + bias]
    layer = F.conv_transpose2d if rank == 2 else F.conv_transpose3d

    def whole(x: Tensor, k: Tensor, *more: Tensor) -> Tensor:
        return peer(layer(x, k, more[0] if bias else None, stride, pad, more_pad), *more[bias:])

    return sequence(name, make, signature, head, inputs, 2 * math.prod(shape) * out * width**rank, extra, tail, whole)
