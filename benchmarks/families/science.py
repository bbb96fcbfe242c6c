"""Simulation, finance and statistics, for others.py."""

from __future__ import annotations

import torch
from torch import Tensor
from workloads import Workload, f32, integers, normal, uniform

from families.common import size


def black_scholes() -> Workload:
    n = size(16_000_000, 50)
    source = """def f(float(N) Spot, float(N) Strike, float(N) Years, float(N) Sigma) -> (Call, Put) {
      Spread(n) = Sigma(n) * sqrt(Years(n))
      D(n) = (log(Spot(n) / Strike(n)) + 0.03 * Years(n)) / Spread(n) + Spread(n) / 2
      Present(n) = Strike(n) * exp(-0.03 * Years(n))
      Call(n) = Spot(n) * normcdf(D(n)) - Present(n) * normcdf(D(n) - Spread(n))
      Put(n) = Call(n) - Spot(n) + Present(n) }"""

    def peer(spot: Tensor, strike: Tensor, years: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        spread, present = sigma * years.sqrt(), strike * (-0.03 * years).exp()
        d = ((spot / strike).log() + 0.03 * years) / spread + spread / 2
        call = spot * torch.special.ndtr(d) - present * torch.special.ndtr(d - spread)
        return call, call - spot + present

    inputs = [uniform(low, high, torch.float32, n) for low, high in ((50, 150), (50, 150), (0.25, 5), (0.1, 0.6))]
    return Workload("black_scholes", "others", source, inputs, peer)


def gray_scott() -> Workload:
    """One step of reaction and diffusion on a periodic grid."""
    source = """def f(double(H,W) U, double(H,W) V) -> (NextU, NextV) {
      LapU(h,w) = U((h + 1) % H,w) + U((h - 1) % H,w) + U(h,(w + 1) % W) + U(h,(w - 1) % W) - 4 * U(h,w)
      LapV(h,w) = V((h + 1) % H,w) + V((h - 1) % H,w) + V(h,(w + 1) % W) + V(h,(w - 1) % W) - 4 * V(h,w)
      Rate(h,w) = U(h,w) * V(h,w) * V(h,w)
      NextU(h,w) = U(h,w) + 0.16 * LapU(h,w) - Rate(h,w) + 0.035 * (1 - U(h,w))
      NextV(h,w) = V(h,w) + 0.08 * LapV(h,w) + Rate(h,w) - 0.1 * V(h,w) }"""

    def laplacian(x: Tensor) -> Tensor:
        return x.roll(1, 0) + x.roll(-1, 0) + x.roll(1, 1) + x.roll(-1, 1) - 4 * x

    def peer(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rate = u * v * v
        return u + 0.16 * laplacian(u) - rate + 0.035 * (1 - u), v + 0.08 * laplacian(v) + rate - 0.1 * v

    inputs = [uniform(0, 1, torch.float64, *size((3000, 3000), (7, 10)))] * 2
    return Workload("gray_scott", "others", source, inputs, peer)


def lennard_jones() -> Workload:
    """Forces from lists of neighbours, in a periodic box with sides of 10. The cores are soft."""
    n, k = size((262144, 64), (40, 24))
    source = """def f(float(N,3) X, int64(N,K) Neighbour) -> (Force) {
      Apart(n,k,c) = d - 10 * rint(d / 10) where d = X(n,c) - X(Neighbour(n,k),c)
      Square(n,k) +=! Apart(n,k,c) * Apart(n,k,c)
      Pull(n,k) = Square(n,k) < 6.25 ? 24 * u * u3 * (2 * u3 - 1) : 0 where u = 1 / (Square(n,k) + 0.5), u3 = u * u * u
      Force(n,c) +=! Pull(n,k) * Apart(n,k,c) }"""

    def peer(x: Tensor, neighbour: Tensor) -> Tensor:
        apart = x[:, None] - x[neighbour]
        apart = apart - 10 * (apart / 10).round()
        square = apart.square().sum(2, keepdim=True)
        u = 1 / (square + 0.5)
        return (torch.where(square < 6.25, 24 * u**4 * (2 * u**3 - 1), 0) * apart).sum(1)

    inputs = [uniform(0, 10, torch.float32, n, 3), integers(0, n, torch.int64, n, k)]
    return Workload("lennard_jones", "others", source, inputs, peer)


def spectral_elements() -> Workload:
    """The stiffness operator of each hexahedral element, with a diagonal metric."""
    e, p = size((16384, 8), (3, 4))
    source = """def f(double(E,P,P,P) U, double(P,P) D, double(E,3,P,P,P) G) -> (Y) {
      Ur(e,i,j,k) +=! D(i,l) * U(e,l,j,k)
      Us(e,i,j,k) +=! D(j,l) * U(e,i,l,k)
      Ut(e,i,j,k) +=! D(k,l) * U(e,i,j,l)
      Y(e,i,j,k) +=! D(l,i) * G(e,0,l,j,k) * Ur(e,l,j,k) + D(l,j) * G(e,1,i,l,k) * Us(e,i,l,k)
        + D(l,k) * G(e,2,i,j,l) * Ut(e,i,j,l) }"""

    def peer(u: Tensor, d: Tensor, g: Tensor) -> Tensor:
        r, s, t = g[:, 0] * (d @ u.flatten(2)).view_as(u), g[:, 1] * (d @ u), g[:, 2] * (u @ d.T)
        return (d.T @ r.flatten(2)).view_as(u) + d.T @ s + t @ d

    inputs = [normal(torch.float64, *shape) for shape in ((e, p, p, p), (p, p), (e, 3, p, p, p))]
    return Workload("spectral_elements", "others", source, inputs, peer, 12 * e * p**4)


def correlation_matrix() -> Workload:
    t, n = size((16384, 1000), (30, 7))
    source = """def f(float(T,N) X) -> (R) {
      Mean(i) +=! X(t,i) / T
      Cov(i,j) +=! (X(t,i) - Mean(i)) * (X(t,j) - Mean(j))
      R(i,j) = Cov(i,j) * rsqrt(Cov(i,i) * Cov(j,j)) }"""

    def peer(x: Tensor) -> Tensor:
        centred = x - x.mean(0)
        cov = centred.T @ centred
        scale = cov.diagonal().rsqrt()
        return cov * scale[:, None] * scale

    return Workload("correlation_matrix", "others", source, [f32(t, n)], peer, t * n * n)


WORKLOADS = [black_scholes(), gray_scott(), lennard_jones(), spectral_elements(), correlation_matrix()]
