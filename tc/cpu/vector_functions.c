// What generated C does to vectors. A kernel gets the paragraphs that it uses. A vector has a lane for each of a
// block's threads, and a mask is a vector of ints that are 0 or -1. A paragraph with TYPE in it is there for each type.

static inline int tc_all(int__v mask) {
#if tc_lanes == 8 && defined __AVX__
  return __builtin_ia32_movmskps256((float__v)mask) == 0xff;
#elif tc_lanes == 4 && defined __SSE__
  return __builtin_ia32_movmskps((float__v)mask) == 0xf;
#elif tc_lanes == 16 && defined __AVX512DQ__
  return __builtin_ia32_cvtd2mask512(mask) == 0xffff;
#else
  int all = -1;
#pragma GCC unroll 16
  for (int l = 0; l < tc_lanes; ++l) all &= mask[l];
  return all;
#endif
}

static inline int tc_any(int__v mask) { return !tc_all(~mask); }

INLINE TYPE__v tc_select_TYPE(int__v mask, TYPE__v a, TYPE__v b) {
  typedef __typeof__(a == b) bits;
  const bits wide = __builtin_convertvector(mask, bits);
  return (TYPE__v)((wide & (bits)a) | (~wide & (bits)b));
}

// Lanes outside the mask touch no memory.
static inline TYPE__v tc_load_TYPE(const TYPE* from, int__v mask) {
#if tc_lanes == 8 && defined __AVX__ && SIZE == 4
  return (TYPE__v)__builtin_ia32_maskloadps256((const float__v*)from, mask);
#elif tc_lanes == 16 && defined __AVX512DQ__ && SIZE == 4
  return (TYPE__v)__builtin_ia32_loadups512_mask((const float*)from, (float__v){0}, __builtin_ia32_cvtd2mask512(mask));
#else
  if (tc_all(mask)) return *(const TYPE__u*)from;
  if (!tc_any(mask)) return (TYPE__v){0};
  TYPE lanes[tc_lanes];
  for (int l = 0; l < tc_lanes; ++l) lanes[l] = mask[l] ? ((const volatile TYPE*)from)[l] : 0;
  return *(const TYPE__u*)lanes;
#endif
}

static inline void tc_store_TYPE(TYPE* to, int__v mask, TYPE__v value) {
#if tc_lanes == 16 && defined __AVX512DQ__ && SIZE == 4
  __builtin_ia32_storeups512_mask((float*)to, (float__v)value, __builtin_ia32_cvtd2mask512(mask));
#else
  if (tc_all(mask)) {
    *(TYPE__u*)to = value;
  } else {
    for (int l = 0; l < tc_lanes; ++l) if (mask[l]) to[l] = value[l];
  }
#endif
}

INLINE float__v tc_fma_floats(float__v a, float__v b, float__v c) {
#if defined __aarch64__ && tc_lanes == 4
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#elif tc_has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif tc_lanes == 4 && defined __FMA__
  return __builtin_ia32_vfmaddps(a, b, c);
#elif tc_lanes == 8 && defined __FMA__
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif tc_lanes == 16 && defined __AVX512F__
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#else
#pragma GCC unroll 16
  for (int l = 0; l < tc_lanes; ++l) c[l] = __builtin_fmaf(a[l], b[l], c[l]);
  return c;
#endif
}

INLINE double__v tc_fma_doubles(double__v a, double__v b, double__v c) {
#if tc_has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif tc_lanes == 4 && defined __FMA__
  return __builtin_ia32_vfmaddpd256(a, b, c);
#elif tc_lanes == 8 && defined __AVX512F__
  return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#else
#pragma GCC unroll 16
  for (int l = 0; l < tc_lanes; ++l) c[l] = __builtin_fma(a[l], b[l], c[l]);
  return c;
#endif
}

// An FMA into c's own register. Given the choice, GCC writes some results over a factor, and then moves or spills
// accumulators in every step.
INLINE float__v tc_accumulate_floats(float__v a, float__v b, float__v c) {
#if !defined __clang__ && defined __FMA__ && (tc_vector_bytes < 64 || defined __AVX512F__)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "vm"(b));
#else
  c = tc_fma_floats(a, b, c);
  tc_pin(c, volatile);
#endif
  return c;
}

INLINE double__v tc_accumulate_doubles(double__v a, double__v b, double__v c) {
#if !defined __clang__ && defined __FMA__ && (tc_vector_bytes < 64 || defined __AVX512F__)
  __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "vm"(b));
#else
  c = tc_fma_doubles(a, b, c);
  tc_pin(c, volatile);
#endif
  return c;
}

// a * b + c, fused only where that is fast.
INLINE float__v tc_mad(float__v a, float__v b, float__v c) {
#if defined __FMA__ || defined __aarch64__
  return tc_fma_floats(a, b, c);
#else
  return a * b + c;
#endif
}

// A step of Horner's rule.
INLINE float__v tc_step(float__v sum, float__v x, float c) { return tc_mad(sum, x, tc_splat_float(c)); }

INLINE float__v tc_sqrt_floats(float__v x) {
#if tc_has_builtin(__builtin_elementwise_sqrt)
  return __builtin_elementwise_sqrt(x);
#elif tc_lanes == 8 && defined __AVX__
  return __builtin_ia32_sqrtps256(x);
#else
#pragma GCC unroll 16
  for (int l = 0; l < tc_lanes; ++l) x[l] = __builtin_sqrtf(x[l]);
  return x;
#endif
}

INLINE float__v tc_rsqrt_floats(float__v x) { return 1.0f / tc_sqrt_floats(x); }

INLINE float__v tc_fabs_floats(float__v x) { return (float__v)((uint32__v)x & 0x7fffffffu); }

INLINE float__v tc_copysign_floats(float__v x, float__v sign) {
  return (float__v)((uint32__v)tc_fabs_floats(x) | ((uint32__v)sign & 0x80000000u));
}

// The smaller of x and a bound; NaN stays.
INLINE float__v tc_at_most(float__v x, float bound) {
#if tc_lanes == 8 && defined __AVX__
  return __builtin_ia32_minps256(tc_splat_float(bound), x);
#else
  return tc_select_float(x > bound, tc_splat_float(bound), x);
#endif
}

// Returns q such that exp(x) = 2^n * (1 + q), with n in the low bits of *n. |x| is at most 128.
INLINE float__v tc_exp_parts(float__v x, uint32__v* n) {
  // Adding 1.5 * 2^23 rounds to an integer. log(2) is taken in two parts, of which the first multiplies exactly.
  const float__v shifted = tc_step(x, tc_splat_float(1.44269504f), 0x1.8p23f), whole = shifted - 0x1.8p23f;
  const float__v r = tc_mad(whole, tc_splat_float(-0x1.7f7d1cp-20f), tc_mad(whole, tc_splat_float(-0x1.62e4p-1f), x));
  float__v p = tc_step(tc_splat_float(0.00138825155f), r, 0.00836653821f);
  p = tc_step(tc_step(tc_step(p, r, 0.0416672006f), r, 0.166665435f), r, 0.49999997f);
  *n = (uint32__v)shifted;
  return tc_mad(p, r * r, r);
}

// 2^n, for n from -126 to 127 in the low bits.
INLINE float__v tc_power_of_two(uint32__v n) { return (float__v)((n << 23) + 0x3f800000u); }

INLINE float__v tc_exp_floats(float__v x) {
  // What is 0 anyway takes no part, because underflow is slow on some processors.
  const int__v vanishes = x < -104.0f;
  uint32__v n;
  const float__v q = tc_exp_parts(tc_at_most((float__v)(~vanishes & (int__v)x), 89.0f), &n);
  // Two factors reach the subnormals and infinity.
  const uint32__v part = n >> 1;
  const float__v first = tc_power_of_two(part);
  return tc_mad(q, first, first) * (float__v)(~vanishes & (int__v)tc_power_of_two(n - part));
}

INLINE float__v tc_log_floats(float__v x) {
  const int__v subnormal = x < 0x1p-126f;
  // x = 2^e * (1 + f), where 1 + f is from sqrt(1/2) to sqrt(2).
  const uint32__v bits = (uint32__v)tc_select_float(subnormal, x * 0x1p23f, x) - 0x3f3504f3u;
  const float__v e = __builtin_convertvector(((int__v)bits >> 23) - (subnormal & 23), float__v);
  const float__v f = (float__v)((bits & 0x7fffffu) + 0x3f3504f3u) - 1.0f, s = f / (f + 2.0f), z = s * s;
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const float__v p = tc_step(tc_step(tc_step(tc_splat_float(2.0f / 9), z, 2.0f / 7), z, 2.0f / 5), z, 2.0f / 3);
  const float__v rest = tc_mad(s, tc_mad(p, z, -f), e * 0x1.7f7d1cp-20f) + f;
  const float__v unusual = tc_select_float(x < 0.0f, tc_splat_float(tc_nan), tc_select_float(x == 0.0f, tc_splat_float(-tc_inf), x));
  return tc_select_float((x > 0.0f) & (x < tc_inf), tc_mad(e, tc_splat_float(0x1.62e4p-1f), rest), unusual);
}

// tanh(x) = m / (m + 2), where m = exp(2 x) - 1.
INLINE float__v tc_tanh_floats(float__v x) {
  uint32__v n;
  const float__v q = tc_exp_parts(tc_at_most(tc_fabs_floats(x), 10.0f) * 2.0f, &n), power = tc_power_of_two(n);
  const float__v m = tc_mad(q, power, power - 1.0f);
  return tc_copysign_floats(m / (m + 2.0f), x);
}

// Below 1 an odd polynomial, and from there 1 - exp(p(x - 1)).
INLINE float__v tc_erf_floats(float__v x) {
  const float__v size = tc_at_most(tc_fabs_floats(x), 4.0f), z = size * size, t = size - 1.0f;
  float__v near = tc_step(tc_step(tc_splat_float(7.85385782e-05f), z, -0.000801019254f), z, 0.00518832775f);
  near = tc_step(tc_step(tc_step(tc_step(near, z, -0.026853811f), z, 0.112835854f), z, -0.37612626f), z, 0.128379166f);
  float__v p = tc_step(tc_step(tc_splat_float(0.0001855749f), t, -0.00182616641f), t, 0.00989089627f);
  p = tc_step(tc_step(tc_step(tc_step(p, t, -0.0415006913f), t, -0.84311831f), t, -2.6389668f), t, -1.84960556f);
  uint32__v n;
  const float__v q = tc_exp_parts(p, &n), power = tc_power_of_two(n);
  return tc_copysign_floats(tc_select_float(size < 1.0f, tc_mad(near, size, size), 1.0f - tc_mad(q, power, power)), x);
}

INLINE uint32__v tc_widen(uint16__v x) {
#if tc_lanes == 8 && defined __AVX2__ && !defined __clang__
  return (uint32__v)__builtin_ia32_pmovzxwd256((int16__v)x);
#elif tc_lanes == 16 && defined __AVX512F__ && !defined __clang__
  return (uint32__v)__builtin_ia32_pmovzxwd512_mask((int16__v)x, (int__v){0}, -1);
#else
  return __builtin_convertvector(x, uint32__v);
#endif
}

// Of values below 2^16.
INLINE uint16__v tc_narrow(uint32__v x) {
#if tc_lanes == 8 && defined __AVX2__
  return (uint16__v)__builtin_ia32_packusdw128(__builtin_ia32_vextractf128_si256((int__v)x, 0),
                                               __builtin_ia32_vextractf128_si256((int__v)x, 1));
#else
  return __builtin_convertvector(x, uint16__v);
#endif
}

INLINE float__v tc_from_bfloat16s(uint16__v x) { return (float__v)(tc_widen(x) << 16); }

INLINE uint16__v tc_to_bfloat16s(float__v x) {
  const uint32__v bits = (uint32__v)x;
  return tc_narrow(tc_select_uint32(x != x, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

INLINE float__v tc_from_halfs(uint16__v x) {
#if tc_lanes == 8 && defined __F16C__ && !defined __clang__
  return __builtin_ia32_vcvtph2ps256((int16__v)x);
#else
  const int__v wide = (int__v)tc_widen(x), magnitude = wide & 0x7fff;
  const float__v subnormal = __builtin_convertvector(magnitude, float__v) * 0x1p-24f;
  const int__v rebiased = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & 112 << 23);
  return tc_copysign_floats(tc_select_float(magnitude < 0x400, subnormal, (float__v)rebiased), (float__v)((uint32__v)wide << 16));
#endif
}

INLINE uint16__v tc_to_halfs(float__v x) {
#if tc_lanes == 8 && defined __F16C__
  return (uint16__v)__builtin_ia32_vcvtps2ph256(x, 0);
#else
  const uint32__v magnitude = (uint32__v)tc_fabs_floats(x);
  const uint32__v subnormal = (uint32__v)(tc_fabs_floats(x) + 0.5f) - 0x3f000000u;
  const uint32__v normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32__v finite = tc_select_uint32((int__v)magnitude < 0x38800000, subnormal, normal);
  const uint32__v special = (uint32__v)((x != x) & 0x200) | 0x7c00;
  return tc_narrow(((uint32__v)x >> 16 & 0x8000) | tc_select_uint32((int__v)magnitude < 0x47800000, finite, special));
#endif
}

INLINE float__v tc_from_float8_e5m2s(uint8__v x) { return tc_from_halfs(__builtin_convertvector(x, uint16__v) << 8); }

INLINE float__v tc_from_float8_e4m3s(uint8__v x) {
  const uint16__v wide = __builtin_convertvector(x, uint16__v), magnitude = wide & 0x7f;
  return 256.0f * tc_from_halfs((wide & 0x80) << 8 | magnitude << 7 | ((uint16__v)(magnitude == 0x7f) & 0x7e00));
}
