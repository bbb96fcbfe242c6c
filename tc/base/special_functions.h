#pragma once

// The conversions and builtins that the C library lacks. This file is both C and C++, and includes nothing: its text
// also goes into generated C, one paragraph for each function that a kernel uses.

// NOLINTBEGIN

static inline unsigned tc_bits_of_float(float x) {
  unsigned bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline float tc_float_of_bits(unsigned bits) {
  float x;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}

static inline float tc_from_bfloat16(unsigned short x) { return tc_float_of_bits((unsigned)x << 16); }

static inline unsigned short tc_to_bfloat16(float x) {
  const unsigned bits = tc_bits_of_float(x);
  return (unsigned short)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float tc_from_half(unsigned short x) {
  const unsigned magnitude = x & 0x7fffu;
  const unsigned subnormal = tc_bits_of_float((float)(int)magnitude * 0x1p-24f);
  const unsigned rebiased = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
  return tc_float_of_bits((x & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : rebiased));
}

static inline unsigned short tc_to_half(float x) {
  const unsigned bits = tc_bits_of_float(x), magnitude = bits & 0x7fffffff;
  // The last place of 0.5f is that of a subnormal half, so the addition does the rounding.
  const unsigned subnormal = tc_bits_of_float(__builtin_fabsf(x) + 0.5f) - tc_bits_of_float(0.5f);
  const unsigned normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const unsigned finite = magnitude < 0x38800000 ? subnormal : normal;
  const unsigned special = x != x ? 0x7e00 : 0x7c00;
  return (unsigned short)((bits >> 16 & 0x8000) | (magnitude < 0x47800000 ? finite : special));
}

static inline float tc_from_float8_e5m2(unsigned char x) { return tc_from_half((unsigned short)(x << 8)); }

static inline float tc_from_float8_e4m3(unsigned char x) {
  const unsigned magnitude = x & 0x7fu;
  return 256 * tc_from_half((unsigned short)((x & 0x80u) << 8 | (magnitude == 0x7f ? 0x7e00 : magnitude << 7)));
}

// Rounds to a format with so many bits after the point, and with that bias and largest value.
static inline unsigned char tc_to_float8(float x, unsigned digits, unsigned bias, float largest) {
  const float size = __builtin_fabsf(x) < largest ? __builtin_fabsf(x) : largest;
  const unsigned bits = tc_bits_of_float(size), dropped = 23 - digits;
  // The last place of this number is that of a subnormal, so the addition does the rounding.
  const unsigned anchor = (128 + dropped - bias) << 23;
  const unsigned subnormal = tc_bits_of_float(size + tc_float_of_bits(anchor)) - anchor;
  const unsigned normal = (bits - ((127 - bias) << 23) + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  const unsigned sign = tc_bits_of_float(x) >> 24 & 0x80;
  return (unsigned char)(x != x ? 0x7f : sign | (bits < (128 - bias) << 23 ? subnormal : normal));
}

static inline unsigned char tc_to_float8_e4m3(float x) { return tc_to_float8(x, 3, 7, 448); }

static inline unsigned char tc_to_float8_e5m2(float x) { return tc_to_float8(x, 2, 15, 57344); }

static inline unsigned tc_popcount_uint32(unsigned x) { return (unsigned)__builtin_popcount(x); }

static inline unsigned long long tc_popcount_uint64(unsigned long long x) { return (unsigned)__builtin_popcountll(x); }

// sin(pi * x + quarters * pi / 2), for x >= 0. Every step of the reduction is exact.
static inline double tc_sin_of_turns(double x, int quarters) {
  if (!__builtin_isfinite(x)) return x - x;
  const double reduced = __builtin_fmod(x, 2), nearest = __builtin_round(2 * reduced);
  const double angle = 3.141592653589793 * (reduced - nearest / 2);
  const int quadrant = (int)nearest + quarters;
  const double value = quadrant & 1 ? __builtin_cos(angle) : __builtin_sin(angle);
  return quadrant & 2 ? 0 - value : value;
}

static inline double tc_sinpi(double x) { return __builtin_copysign(1, x) * tc_sin_of_turns(__builtin_fabs(x), 0); }

static inline double tc_cospi(double x) { return tc_sin_of_turns(__builtin_fabs(x), 1); }

static inline double tc_erfcx(double x) {
  if (x < -27) return __builtin_inf();
  if (x < 20) {
    // The exponential would magnify the rounding of the square, so that is put back.
    const double square = x * x, scaled = __builtin_exp(square) * __builtin_erfc(x);
    return scaled * (1 + __builtin_fma(x, x, -square));
  }
  // The asymptotic series 1 - 1 / (2 x^2) + 1 * 3 / (2 x^2)^2 - ...
  double sum = 1;
  for (int k = 10; k > 0; --k) sum = 1 - sum * (k - 0.5) / x / x;
  return 0.5641895835477563 / x * sum;
}

// The inverse of erf, for |y| <= 1/2: Newton steps from two terms of the series.
static inline double tc_erfinv_near_zero(double y) {
  double x = 0.886226925452758 * y * (1 + 0.2617993877991494 * y * y);
  for (int i = 0; i < 4; ++i) x -= (__builtin_erf(x) - y) * 0.886226925452758 * __builtin_exp(x * x);
  return x;
}

// The inverse of erfc, for y <= 1/2: Newton steps on log(erfc(x) / y), which is concave, from above its root.
static inline double tc_erfcinv_near_zero(double y) {
  if (y == 0) return __builtin_inf();
  const double log_y = __builtin_log(y);
  double x = __builtin_sqrt(-log_y);
  for (int i = 0; i < 6; ++i) {
    const double scaled = tc_erfcx(x);
    const double excess = x < 20 ? __builtin_log(__builtin_erfc(x) / y) : __builtin_log(scaled) - x * x - log_y;
    x += excess * 0.886226925452758 * scaled;
  }
  return x;
}

static inline double tc_erfinv(double y) {
  const double magnitude = __builtin_fabs(y);
  return __builtin_copysign(magnitude <= 0.5 ? tc_erfinv_near_zero(magnitude) : tc_erfcinv_near_zero(1 - magnitude), y);
}

static inline double tc_erfcinv(double y) { return y < 0.5 ? tc_erfcinv_near_zero(y) : tc_erfinv(1 - y); }

static inline double tc_normcdf(double x) {
  if (__builtin_fabs(x) > 40) return x > 0;
  // The tail would magnify the rounding of x / sqrt(2), so one term of Taylor's series puts that back.
  const double t = -x * 0.7071067811865476;
  const double rest = __builtin_fma(-x, 0.7071067811865476, -t) + x * 4.833646656726457e-17;
  return 0.5 * __builtin_erfc(t) - rest * 0.5641895835477563 * __builtin_exp(-t * t);
}

static inline double tc_normcdfinv(double p) { return 0 - 1.4142135623730951 * tc_erfcinv(2 * p); }

// The modified Bessel function of order 0 or 1, for x >= 0: its power series, or else its asymptotic series.
static inline double tc_bessel_i(int order, long double x) {
  long double term = 1, sum = 1;
  if (x < 25) {
    for (int k = 1; term > sum * 0x1p-60L; ++k) sum += term *= x * x / (4 * k * (k + order));
    return (double)(order == 0 ? sum : sum * x / 2);
  }
  if (x > 720) return __builtin_inf();
  for (int k = 1; k < 25; ++k) sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
  return (double)(__builtin_expl(x) / __builtin_sqrtl(6.283185307179586477L * x) * sum);
}

static inline double tc_cyl_bessel_i0(double x) { return tc_bessel_i(0, __builtin_fabs(x)); }

static inline double tc_cyl_bessel_i1(double x) { return __builtin_copysign(tc_bessel_i(1, __builtin_fabs(x)), x); }

static inline double tc_rcbrt(double x) { return (double)(1 / __builtin_cbrtl(x)); }

// Infinite if any coordinate is, even beside a NaN. The squares of doubles fit in a long double.
static inline long double tc_length(long double a, long double b, long double c, long double d) {
  if (__builtin_isinf(a) || __builtin_isinf(b) || __builtin_isinf(c) || __builtin_isinf(d)) return __builtin_infl();
  return __builtin_sqrtl(a * a + b * b + c * c + d * d);
}

static inline double tc_rhypot(double a, double b) { return (double)(1 / tc_length(a, b, 0, 0)); }

static inline double tc_norm3d(double a, double b, double c) { return (double)tc_length(a, b, c, 0); }

static inline double tc_rnorm3d(double a, double b, double c) { return (double)(1 / tc_length(a, b, c, 0)); }

static inline double tc_norm4d(double a, double b, double c, double d) { return (double)tc_length(a, b, c, d); }

static inline double tc_rnorm4d(double a, double b, double c, double d) { return (double)(1 / tc_length(a, b, c, d)); }

// NOLINTEND
