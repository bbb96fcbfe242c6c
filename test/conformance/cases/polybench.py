"""The 30 kernels of PolyBench, each as one def that is written from its mathematics."""

import itertools

import numpy as np
from harness import Cases

CASES = Cases()
M, N, K = 13, 18, 11


def normal(**shapes):
    return lambda rng: {name: rng.standard_normal(shape) for name, shape in shapes.items()}


def definite(**shapes):
    """`A` is symmetric and positive definite."""

    def inputs(rng):
        root = rng.standard_normal((N, N))
        return {"A": root @ root.T + N * np.eye(N), **normal(**shapes)(rng)}

    return inputs


def kernel(source, inputs):
    return CASES.computed(source, inputs, "float64")


# Data mining


@kernel(
    """def f(double(N,M) X) -> (C) {
      Mean(j) +=! X(i,j) / N
      C(j,k) +=! (X(i,j) - Mean(j)) * (X(i,k) - Mean(k)) / (N - 1) }""",
    normal(X=(N, M)),
)
def covariance(X):
    return {"C": np.cov(X.T)}


@kernel(
    """def f(double(N,M) X) -> (C) {
      Mean(j) +=! X(i,j) / N
      Square(j) +=! (X(i,j) - Mean(j)) * (X(i,j) - Mean(j))
      Z(i,j) = (X(i,j) - Mean(j)) * rsqrt(Square(j))
      C(j,k) +=! Z(i,j) * Z(i,k) }""",
    normal(X=(N, M)),
)
def correlation(X):
    return {"C": np.corrcoef(X.T)}


# BLAS, and its kin


@kernel(
    """def f(double(M,K) A, double(K,N) B, double(M,N) C) -> (D) {
      for i in 0:M {
        for j in 0:N { D(i,j) = 1.2 * C(i,j) }
        for k in 0:K { for j in 0:N { D(i,j) = D(i,j) + 1.5 * A(i,k) * B(k,j) } } } }""",
    normal(A=(M, K), B=(K, N), C=(M, N)),
)
def gemm(A, B, C):
    return {"D": 1.5 * A @ B + 1.2 * C}


@kernel(
    """def f(double(N,N) A, double(2,N) U, double(2,N) V, double(N) Y, double(N) Z) -> (B, X, W) {
      B(i,j) = A(i,j) + U(0,i) * V(0,j) + U(1,i) * V(1,j)
      X(i) = Z(i)
      X(i) += 1.2 * B(j,i) * Y(j)
      W(i) +=! 1.5 * B(i,j) * X(j) }""",
    normal(A=(N, N), U=(2, N), V=(2, N), Y=N, Z=N),
)
def gemver(A, U, V, Y, Z):
    b = A + U.T @ V
    x = 1.2 * b.T @ Y + Z
    return {"B": b, "X": x, "W": 1.5 * b @ x}


@kernel(
    "def f(double(N,N) A, double(N,N) B, double(N) X) -> (Y) { Y(i) +=! (1.5 * A(i,j) + 1.2 * B(i,j)) * X(j) }",
    normal(A=(N, N), B=(N, N), X=N),
)
def gesummv(A, B, X):
    return {"Y": 1.5 * A @ X + 1.2 * B @ X}


@kernel(
    """def f(double(M,M) A, double(M,N) B, double(M,N) C) -> (D) {
      D(i,j) = 1.2 * C(i,j)
      D(i,j) += 1.5 * A(max(i, k), min(i, k)) * B(k,j) }""",
    normal(A=(M, M), B=(M, N), C=(M, N)),
)
def symm(A, B, C):
    return {"D": 1.5 * (np.tril(A) + np.tril(A, -1).T) @ B + 1.2 * C}


@kernel(
    """def f(double(N,M) A, double(N,N) C) -> (D) {
      D(i,j) = j <= i ? 1.2 * C(i,j) : C(i,j) where i in 0:N, j in 0:N
      for i in 0:N { for k in 0:M { for j in 0:i + 1 { D(i,j) += 1.5 * A(i,k) * A(j,k) } } } }""",
    normal(A=(N, M), C=(N, N)),
)
def syrk(A, C):
    return {"D": C + np.tril(1.5 * A @ A.T + 0.2 * C)}


@kernel(
    """def f(double(N,M) A, double(N,M) B, double(N,N) C) -> (D) {
      D(i,j) = C(i,j)
      D(i,j) *= 1.2 where j <= i
      D(i,j) += 1.5 * (A(i,k) * B(j,k) + B(i,k) * A(j,k)) where j <= i }""",
    normal(A=(N, M), B=(N, M), C=(N, N)),
)
def syr2k(A, B, C):
    return {"D": C + np.tril(1.5 * (A @ B.T + B @ A.T) + 0.2 * C)}


@kernel(
    """def f(double(M,M) A, double(M,N) B) -> (C) {
      C(i,j) = B(i,j)
      for i in 0:M { for j in 0:N {
        for k in i + 1:M { C(i,j) += A(k,i) * C(k,j) }
        C(i,j) *= 1.5 } } }""",
    normal(A=(M, M), B=(M, N)),
)
def trmm(A, B):
    return {"C": 1.5 * (np.tril(A, -1) + np.eye(M)).T @ B}


@kernel(
    """def f(double(M,K) A, double(K,N) B, double(N,K) C, double(M,K) D) -> (E) {
      T(i,j) +=! 1.5 * A(i,k) * B(k,j)
      E(i,l) = 1.2 * D(i,l)
      E(i,l) += T(i,j) * C(j,l) }""",
    normal(A=(M, K), B=(K, N), C=(N, K), D=(M, K)),
)
def two_products(A, B, C, D):
    return {"E": 1.5 * A @ B @ C + 1.2 * D}


@kernel(
    """def f(double(M,K) A, double(K,N) B, double(N,M) C, double(M,K) D) -> (G) {
      E(i,j) +=! A(i,k) * B(k,j)
      F(j,l) +=! C(j,m) * D(m,l)
      G(i,l) +=! E(i,j) * F(j,l) }""",
    normal(A=(M, K), B=(K, N), C=(N, M), D=(M, K)),
)
def three_products(A, B, C, D):
    return {"G": A @ B @ C @ D}


@kernel(
    """def f(double(M,N) A, double(N) X) -> (Y) {
      Y(j) = 0 where j in 0:N
      for i in 0:M {
        Dot +=! A(i,j) * X(j)
        Y(j) += A(i,j) * Dot } }""",
    normal(A=(M, N), X=N),
)
def atax(A, X):
    return {"Y": A.T @ A @ X}


@kernel(
    """def f(double(M,N) A, double(N) P, double(M) R) -> (Q, S) {
      Q(i) +=! A(i,j) * P(j)
      S(j) +=! A(i,j) * R(i) }""",
    normal(A=(M, N), P=N, R=M),
)
def bicg(A, P, R):
    return {"Q": A @ P, "S": A.T @ R}


@kernel(
    """def f(double(R,Q,P) A, double(P,P) C) -> (B) {
      B(r,q,p) = A(r,q,p)
      for r in 0:R { for q in 0:Q {
        Sum(p) +=! B(r,q,s) * C(s,p)
        B(r,q,p) = Sum(p) } } }""",
    normal(A=(4, 5, K), C=(K, K)),
)
def doitgen(A, C):
    return {"B": A @ C}


@kernel(
    """def f(double(N,N) A, double(2,N) X, double(2,N) Y) -> (Z) {
      Z(s,i) = X(s,i)
      Z(0,i) += A(i,j) * Y(0,j)
      Z(1,i) += A(j,i) * Y(1,j) }""",
    normal(A=(N, N), X=(2, N), Y=(2, N)),
)
def mvt(A, X, Y):
    return {"Z": X + np.stack([A @ Y[0], A.T @ Y[1]])}


# Solvers


@kernel(
    """def f(double(N,N) A) -> (L) {
      L(i,j) = A(i,j) where j <= i
      for j in 0:N {
        L(i,j) -= L(i,k) * L(j,k) where k < j, j <= i
        L(j,j) = sqrt(L(j,j))
        L(i,j) = L(i,j) / L(j,j) where j < i } }""",
    definite(),
)
def cholesky(A):
    return {"L": np.linalg.cholesky(A)}


@kernel(
    """def f(double(N) R) -> (Y) {
      Y(i) = i == 0 ? -R(0) : 0 where i in 0:N
      Alpha = -R(0)
      Beta = 1.0
      for k in 1:N {
        Beta *= 1 - Alpha * Alpha
        Sum +=! R(k - i - 1) * Y(i) where i < k
        Alpha = -(R(k) + Sum) / Beta
        Y(i) += Alpha * Y(k - i - 1) where i < k
        Y(k) = Alpha } }""",
    lambda rng: {"R": rng.uniform(-0.05, 0.05, N)},
)
def durbin(R):
    toeplitz = np.r_[1, R][abs(np.subtract.outer(np.arange(N), np.arange(N)))]
    return {"Y": np.linalg.solve(toeplitz, -R)}


@kernel(
    """def f(double(M,N) A) -> (Q, double(N,N) R) {
      Q(i,j) = A(i,j)
      for k in 0:N {
        Square +=! Q(i,k) * Q(i,k)
        R(k,k) = sqrt(Square)
        Q(i,k) = Q(i,k) / R(k,k)
        for j in k + 1:N {
          R(k,j) +=! Q(i,k) * Q(i,j)
          Q(i,j) -= Q(i,k) * R(k,j) } } }""",
    normal(A=(N, K)),
)
def gramschmidt(A):
    q, r = np.linalg.qr(A)
    sign = np.sign(np.diag(r))
    return {"Q": q * sign, "R": r * sign[:, None]}


ELIMINATION = """F(i,j) = A(i,j)
      for k in 0:N {
        F(i,k) = F(i,k) / F(k,k) where k < i
        F(i,j) -= F(i,k) * F(k,j) where k < i, k < j }"""


@kernel(f"def f(double(N,N) A) -> (F) {{ {ELIMINATION} }}", definite())
def lu(A):
    root = np.linalg.cholesky(A)
    return {"F": np.tril(root / np.diag(root), -1) + (root * np.diag(root)).T}


@kernel(
    f"""def f(double(N,N) A, double(N) B) -> (X) {{
      {ELIMINATION}
      X(i) = B(i)
      for i in 0:N {{ X(i) -= F(i,j) * X(j) where j < i }}
      for i in 0:N reversed {{
        X(i) -= F(i,j) * X(j) where i < j
        X(i) = X(i) / F(i,i) }} }}""",
    definite(B=N),
)
def ludcmp(A, B):
    return {"X": np.linalg.solve(A, B)}


@kernel(
    """def f(double(N,N) A, double(N) B) -> (X) {
      for i in 0:N {
        X(i) = B(i)
        for j in 0:i { X(i) -= A(i,j) * X(j) }
        X(i) = X(i) / A(i,i) } }""",
    definite(B=N),
)
def trisolv(A, B):
    return {"X": np.linalg.solve(np.tril(A), B)}


# A filter, and dynamic programs


@kernel(
    """def f(double(W,H) Image) -> (Out) {
      for j in 0:H {
        Right(i,j) = 0.3 * Image(i,j) - (j > 0 ? 0.1 * Image(i,j - 1) : 0)
      }
      for j in 1:H { Right(i,j) += 0.8 * Right(i,j - 1) - (j > 1 ? 0.2 * Right(i,j - 2) : 0) }
      Left(i,j) = (j + 1 < H ? 0.25 * Image(i,j + 1) : 0) - (j + 2 < H ? 0.05 * Image(i,j + 2) : 0) where i in 0:W, j in 0:H
      for j in 0:H - 1 reversed { Left(i,j) += 0.8 * Left(i,j + 1) - (j + 2 < H ? 0.2 * Left(i,j + 2) : 0) }
      Mid(i,j) = Right(i,j) + Left(i,j)
      Down(i,j) = 0.3 * Mid(i,j) - (i > 0 ? 0.1 * Mid(i - 1,j) : 0)
      for i in 1:W { Down(i,j) += 0.8 * Down(i - 1,j) - (i > 1 ? 0.2 * Down(i - 2,j) : 0) }
      Up(i,j) = (i + 1 < W ? 0.25 * Mid(i + 1,j) : 0) - (i + 2 < W ? 0.05 * Mid(i + 2,j) : 0) where i in 0:W, j in 0:H
      for i in 0:W - 1 reversed { Up(i,j) += 0.8 * Up(i + 1,j) - (i + 2 < W ? 0.2 * Up(i + 2,j) : 0) }
      Out(i,j) = Down(i,j) + Up(i,j) }""",
    normal(Image=(70, 45)),
)
def deriche(Image):
    def both_ways(n):
        one, step = np.eye(n), np.eye(n, k=-1)
        feedback = np.linalg.inv(one - 0.8 * step + 0.2 * step @ step)
        return feedback @ (0.3 * one - 0.1 * step) + (feedback @ (0.25 * step - 0.05 * step @ step)).T

    return {"Out": both_ways(70) @ Image @ both_ways(45).T}


@kernel(
    """def f(double(N,N) Edge) -> (D) {
      D(i,j) = Edge(i,j)
      for k in 0:N { D(i,j) min= D(i,k) + D(k,j) } }""",
    lambda rng: {"Edge": rng.random((N, N))},
)
def floyd_warshall(Edge):
    d = Edge
    for _ in range(5):
        d = np.minimum(d, (d[:, :, None] + d).min(1))
    return {"D": d}


@CASES.computed(
    """def f(int32(N) Base) -> (int32(N,N) Pairs) {
      for i in 0:N reversed { for j in i + 1:N {
        Pairs(i,j) = Pairs(i + 1,j - 1) + (i + 1 < j && Base(i) + Base(j) == 3)
        Pairs(i,j) max= Pairs(i,k) + Pairs(k + 1,j) where k in i:j } } }""",
    lambda rng: {"Base": rng.integers(0, 4, 40, np.int32)},
    "int32",
)
def nussinov(Base):
    n = len(Base)
    pairs = np.zeros((n, n), np.int32)
    for span in range(1, n):
        for i, j in zip(range(n), range(span, n)):
            closed = pairs[i + 1, j - 1] + (span > 1 and Base[i] + Base[j] == 3)
            pairs[i, j] = max(closed, (pairs[i, i:j] + pairs[i + 1 : j + 1, j]).max())
    return {"Pairs": pairs}


# Stencils


@kernel(
    """def f(double(N,N) Start) -> (U) {
      U(i,j) = Start(i,j)
      V(i,j) = Start(i,j)
      P(i,j) = double(0) where i in 0:N, j in 0:N
      Q(i,j) = 0.0 where i in 0:N, j in 0:N
      for t in 0:3 {
        for i in 1:N - 1 {
          Q(i,0) = V(0,i)
          for j in 1:N - 1 {
            P(i,j) = 0.4 / (1.8 - 0.4 * P(i,j - 1))
            Q(i,j) = (0.4 * (U(j,i - 1) + U(j,i + 1)) + 0.2 * U(j,i) + 0.4 * Q(i,j - 1)) / (1.8 - 0.4 * P(i,j - 1)) }
          for j in 1:N - 1 reversed { V(j,i) = P(i,j) * V(j + 1,i) + Q(i,j) } }
        for i in 1:N - 1 {
          Q(i,0) = U(i,0)
          for j in 1:N - 1 {
            Q(i,j) = (0.4 * (V(i - 1,j) + V(i + 1,j)) + 0.2 * V(i,j) + 0.4 * Q(i,j - 1)) / (1.8 - 0.4 * P(i,j - 1)) }
          for j in 1:N - 1 reversed { U(i,j) = P(i,j) * U(i,j + 1) + Q(i,j) } } } }""",
    normal(Start=(N, N)),
)
def adi(Start):
    implicit = 1.8 * np.eye(N) - 0.4 * (np.eye(N, k=1) + np.eye(N, k=-1))
    implicit[[0, -1]] = np.eye(N)[[0, -1]]

    def half_step(u):
        right = u.copy()
        right[1:-1, 1:-1] = 0.4 * (u[1:-1, :-2] + u[1:-1, 2:]) + 0.2 * u[1:-1, 1:-1]
        right[:, 1:-1] = np.linalg.solve(implicit, right[:, 1:-1])
        return right

    u = Start
    for _ in range(3):
        u = half_step(half_step(u).T).T
    return {"U": u}


@kernel(
    """def f(double(3,M,N) Start, double(T) Source) -> (Ex, Ey, Hz) {
      Ex(i,j) = Start(0,i,j)
      Ey(i,j) = Start(1,i,j)
      Hz(i,j) = Start(2,i,j)
      for t in 0:T {
        Ey(0,j) = Source(t)
        Ey(i,j) -= 0.5 * (Hz(i,j) - Hz(i - 1,j))
        Ex(i,j) -= 0.5 * (Hz(i,j) - Hz(i,j - 1))
        Hz(i,j) -= 0.7 * (Ex(i,j + 1) - Ex(i,j) + Ey(i + 1,j) - Ey(i,j)) } }""",
    normal(Start=(3, 40, 150), Source=9),
)
def fdtd_2d(Start, Source):
    ex, ey, hz = Start.copy()
    for source in Source:
        ey[0] = source
        ey[1:] -= 0.5 * np.diff(hz, axis=0)
        ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
        hz[:-1, :-1] -= 0.7 * (np.diff(ex, axis=1)[:-1] + np.diff(ey, axis=0)[:, :-1])
    return {"Ex": ex, "Ey": ey, "Hz": hz}


def diffused(u, steps, own, other):
    """Each inner point becomes a weighted sum of itself and its nearest neighbours."""
    u, inner = u.copy(), (slice(1, -1),) * u.ndim
    for _ in range(steps):
        u[inner] = (own * u + other * sum(np.roll(u, by, axis) for by in (-1, 1) for axis in range(u.ndim)))[inner]
    return u


@kernel(
    """def f(double(L,M,N) Start) -> (U) {
      U(i,j,k) = Start(i,j,k)
      for t in 0:6 {
        U(i,j,k) += 0.125 * (U(i - 1,j,k) + U(i + 1,j,k) + U(i,j - 1,k) + U(i,j + 1,k) + U(i,j,k - 1) + U(i,j,k + 1)
                             - 6 * U(i,j,k)) } }""",
    normal(Start=(K, M, N)),
)
def heat_3d(Start):
    return {"U": diffused(Start, 6, 0.25, 0.125)}


@kernel(
    """def f(double(N) Start) -> (A) {
      A(i) = Start(i)
      B(i) = Start(i)
      for t in 0:20 {
        B(i) = (A(i - 1) + A(i) + A(i + 1)) / 3
        A(i) = (B(i - 1) + B(i) + B(i + 1)) / 3 } }""",
    normal(Start=5000),
)
def jacobi_1d(Start):
    return {"A": diffused(Start, 40, 1 / 3, 1 / 3)}


@kernel(
    """def f(double(N,N) Start) -> (A) {
      A(i,j) = Start(i,j)
      B(i,j) = Start(i,j)
      for t in 0:7 {
        for i in 1:N - 1 { for j in 1:N - 1 { B(i,j) = 0.2 * (A(i,j) + A(i,j - 1) + A(i,j + 1) + A(i - 1,j) + A(i + 1,j)) } }
        for i in 1:N - 1 { for j in 1:N - 1 { A(i,j) = 0.2 * (B(i,j) + B(i,j - 1) + B(i,j + 1) + B(i - 1,j) + B(i + 1,j)) } } } }""",
    normal(Start=(150, 150)),
)
def jacobi_2d(Start):
    return {"A": diffused(Start, 14, 0.2, 0.2)}


@kernel(
    """def f(double(N,N) Start) -> (A) {
      A(i,j) = Start(i,j)
      for t in 0:4 { for i in 1:N - 1 { for j in 1:N - 1 {
        A(i,j) +=! A(i + p,j + q) / 9 where p in -1:2, q in -1:2 } } } }""",
    normal(Start=(N, N)),
)
def seidel_2d(Start):
    a = Start.copy()
    for _, i, j in itertools.product(range(4), range(1, N - 1), range(1, N - 1)):
        a[i, j] = a[i - 1 : i + 2, j - 1 : j + 2].mean()
    return {"A": a}
