"""Signal processing, for others.py."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Workload, f32, uniform

from families.common import size


def decimate() -> Workload:
    """A low-pass filter, of whose results every fourth is kept."""
    b, t, taps = size((64, 480000, 63), (2, 70, 7))
    source = "def f(float(B,T) X, float(K) Tap) -> (Y) { Y(b,t) +=! X(b,4 * t + k) * Tap(k) }"
    return Workload(
        "decimate", "others", source, [f32(b, t), f32(taps)],
        lambda x, tap: F.conv1d(x[:, None], tap[None, None], stride=4)[:, 0], b * t * taps / 2,
    )  # fmt: skip


def log_mel() -> Workload:
    """From a complex spectrogram to Whisper's input."""
    b, t, bins, mels = size((32, 3000, 201, 80), (2, 9, 11, 6))
    source = """def f(float(B,T,F,2) Z, float(M,F) Filter) -> (Y) {
      Power(b,t,k) +=! Z(b,t,k,c) * Z(b,t,k,c)
      Mel(b,m,t) +=! Filter(m,k) * Power(b,t,k)
      Log(b,m,t) = log10(max(Mel(b,m,t), 1e-10))
      Top(b) max=! Log(b,m,t)
      Y(b,m,t) = (max(Log(b,m,t), Top(b) - 8) + 4) / 4 }"""

    def peer(z: Tensor, filters: Tensor) -> Tensor:
        log = (filters @ z.square().sum(-1).mT).clamp(min=1e-10).log10()
        return (torch.maximum(log, log.amax((1, 2), keepdim=True) - 8) + 4) / 4

    inputs = [f32(b, t, bins, 2), uniform(0, 0.02, torch.float32, mels, bins)]
    return Workload("log_mel", "others", source, inputs, peer, 2 * b * t * bins * mels)


def overlap_add() -> Workload:
    """The last step of an inverse short-time Fourier transform."""
    b, t, n, hop = size((32, 1000, 1024, 256), (2, 5, 16, 4))
    source = f"def f(float(B,T,N) Frame, float(N) Window) -> (Y) {{ Y(b,{hop} * t + n) +=! Frame(b,t,n) * Window(n) }}"
    return Workload(
        "overlap_add", "others", source, [f32(b, t, n), uniform(0, 1, torch.float32, n)],
        lambda frame, window: F.fold((frame * window).mT, (1, hop * (t - 1) + n), (1, n), stride=(1, hop)).flatten(1),
    )  # fmt: skip


def beam_power() -> Workload:
    """The mean power of each beam of an antenna array, in each frequency channel."""
    channels, beams, antennas, t = size((64, 128, 64, 2048), (2, 5, 4, 9))
    source = """def f(float(F,B,A,2) W, float(F,A,T,2) X) -> (Power) {
      Re(c,b,t) +=! W(c,b,a,0) * X(c,a,t,0) - W(c,b,a,1) * X(c,a,t,1)
      Im(c,b,t) +=! W(c,b,a,0) * X(c,a,t,1) + W(c,b,a,1) * X(c,a,t,0)
      Power(c,b) +=! (Re(c,b,t) * Re(c,b,t) + Im(c,b,t) * Im(c,b,t)) / T }"""

    def peer(w: Tensor, x: Tensor) -> Tensor:
        return torch.view_as_real(torch.view_as_complex(w) @ torch.view_as_complex(x)).square().sum((2, 3)) / t

    inputs = [f32(channels, beams, antennas, 2), f32(channels, antennas, t, 2)]
    return Workload("beam_power", "others", source, inputs, peer, 8 * channels * beams * antennas * t)


WORKLOADS = [decimate(), log_mel(), overlap_add(), beam_power()]
