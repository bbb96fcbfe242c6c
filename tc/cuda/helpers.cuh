// Generated CUDA may use these. A kernel gets the paragraphs that it needs, and the printer defines the integer types.

#define tc_inf __int_as_float(0x7f800000)

#define tc_nan __int_as_float(0x7fc00000)

static __device__ __forceinline__ float tc_from_half(half x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}

static __device__ __forceinline__ half tc_to_half(float x) {
#if __CUDA_ARCH__ >= 800
  // The assembler joins two conversions to low halves into one, and may put that before a wait for `wgmma`.
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
  return pair >> 16;
#else
  half y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
#endif
}

static __device__ __forceinline__ float tc_from_bfloat16(bfloat16 x) { return __uint_as_float((uint32)x << 16); }

static __device__ __forceinline__ bfloat16 tc_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  // The instruction for a pair does not go through the slow conversion unit.
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
  return pair >> 16;
#else
  const uint32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

static __device__ __forceinline__ float tc_from_float8_e5m2(uint8 x) { return tc_from_half(x << 8); }

static __device__ __forceinline__ float tc_from_float8_e4m3(uint8 x) {
#if __CUDA_ARCH__ >= 900
  uint32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((uint16)x));
  return tc_from_half(pair);
#else
  const uint32 magnitude = x & 0x7f;
  return 256 * tc_from_half((x & 0x80) << 8 | (magnitude == 0x7f ? 0x7e00 : magnitude << 7));
#endif
}

// Rounds to a format with so many bits after the point, and with that bias and largest value.
static __device__ __forceinline__ uint8 tc_to_float8(float x, uint32 digits, uint32 bias, float largest) {
  const float size = fminf(fabsf(x), largest);
  const uint32 bits = __float_as_uint(size), dropped = 23 - digits, anchor = (128 + dropped - bias) << 23;
  const uint32 subnormal = __float_as_uint(size + __uint_as_float(anchor)) - anchor;
  const uint32 normal = (bits - ((127 - bias) << 23) + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | (bits < (128 - bias) << 23 ? subnormal : normal);
}

static __device__ __forceinline__ uint16 tc_to_float8_e4m3_pair(float low, float high) {
#if __CUDA_ARCH__ >= 900
  uint16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return tc_to_float8(low, 3, 7, 448) | tc_to_float8(high, 3, 7, 448) << 8;
#endif
}

static __device__ __forceinline__ uint8 tc_to_float8_e4m3(float x) { return tc_to_float8_e4m3_pair(x, 0.0f); }

static __device__ __forceinline__ uint16 tc_to_float8_e5m2_pair(float low, float high) {
#if __CUDA_ARCH__ >= 900
  uint16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return tc_to_float8(low, 2, 15, 57344) | tc_to_float8(high, 2, 15, 57344) << 8;
#endif
}

static __device__ __forceinline__ uint8 tc_to_float8_e5m2(float x) { return tc_to_float8_e5m2_pair(x, 0.0f); }

static __device__ __forceinline__ uint32 tc_popcount_uint32(uint32 x) { return __popc(x); }

static __device__ __forceinline__ uint64 tc_popcount_uint64(uint64 x) { return __popcll(x); }

// This keeps arithmetic in 32 bits. Of `neg.s16`, the assembler makes 32768 from -32768, and does not wrap that.
static __device__ __forceinline__ int16 tc_to_int16(uint32 x) {
  int16 y;
  asm("cvt.u16.u32 %0, %1;" : "=h"(y) : "r"(x));
  return y;
}

// This keeps arithmetic in 32 bits too, since the assembler negates bytes as the high halves of 16 bits.
static __device__ __forceinline__ int8 tc_to_int8(uint32 x) {
  asm("" : "+r"(x));
  return x;
}

static __device__ __forceinline__ uint32 tc_pack_bytes(uint8 a, uint8 b, uint8 c = 0, uint8 d = 0) {
  return a | (uint32)b << 8 | (uint32)c << 16 | (uint32)d << 24;
}

static __device__ __forceinline__ uint32 tc_pack_pair(uint16 low, uint16 high) { return low | (uint32)high << 16; }

static __device__ __forceinline__ uint32 tc_to_half_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return tc_pack_pair(tc_to_half(low), tc_to_half(high));
#endif
}

static __device__ __forceinline__ uint32 tc_to_bfloat16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return tc_pack_pair(tc_to_bfloat16(low), tc_to_bfloat16(high));
#endif
}

static __device__ __forceinline__ uint32 tc_to_half_pair_here(float low, float high) {
  uint32 pair;
  asm volatile("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

static __device__ __forceinline__ uint32 tc_to_bfloat16_pair_here(float low, float high) {
  uint32 pair;
  asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

static __device__ __forceinline__ float tc_here(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

// Computes (x & mask) ^ flip, in one instruction, for both halves of x.
static __device__ __forceinline__ uint32 tc_mask_and_flip(uint32 x, uint32 mask, uint32 flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask * 0x10001), "r"(flip * 0x10001));
  return x;
}

// Computes a * b + c for both halves of the words.
static __device__ __forceinline__ uint32 tc_fma_half_pairs(uint32 a, uint32 b, uint32 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

static __device__ __forceinline__ uint32 tc_add_half_pairs(uint32 a, uint32 b) {
  return tc_fma_half_pairs(a, 0x3c003c00, b);
}

static __device__ __forceinline__ uint32 tc_subtract_half_pairs(uint32 a, uint32 b) {
  return tc_fma_half_pairs(b, 0xbc00bc00, a);
}

static __device__ __forceinline__ uint32 tc_multiply_half_pairs(uint32 a, uint32 b) {
  return tc_fma_half_pairs(a, b, 0x80008000);
}

// Computes a * b + c for both halves of the words.
static __device__ __forceinline__ uint32 tc_fma_bfloat16_pairs(uint32 a, uint32 b, uint32 c) {
#if __CUDA_ARCH__ >= 800
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
#else
  return tc_to_bfloat16_pair(fmaf(tc_from_bfloat16(a), tc_from_bfloat16(b), tc_from_bfloat16(c)),
                             fmaf(tc_from_bfloat16(a >> 16), tc_from_bfloat16(b >> 16), tc_from_bfloat16(c >> 16)));
#endif
}

static __device__ __forceinline__ uint32 tc_add_bfloat16_pairs(uint32 a, uint32 b) {
  return tc_fma_bfloat16_pairs(a, 0x3f803f80, b);
}

static __device__ __forceinline__ uint32 tc_subtract_bfloat16_pairs(uint32 a, uint32 b) {
  return tc_fma_bfloat16_pairs(b, 0xbf80bf80, a);
}

static __device__ __forceinline__ uint32 tc_multiply_bfloat16_pairs(uint32 a, uint32 b) {
  return tc_fma_bfloat16_pairs(a, b, 0x80008000);
}

// Converts bytes 0 and 2, which are of type Byte, without the slow conversion unit: as the low bits of 1024 a byte adds
// its unsigned value, and flipping the sign bit makes that 128 more than its signed one.
template <class Byte>
static __device__ __forceinline__ uint32 tc_bytes_to_half_pair(uint32 bytes) {
  const uint32 bias = (Byte)-1 < 0 ? 0x6480 : 0x6400;
  return tc_subtract_half_pairs(tc_mask_and_flip(bytes, 0xff, bias), bias * 0x10001);
}

// Converts bytes 0 and 2 as the low bits of 128, where only seven fit. The eighth makes 256 of a second 128.
template <class Byte>
static __device__ __forceinline__ uint32 tc_bytes_to_bfloat16_pair(uint32 bytes) {
  uint32 high = tc_mask_and_flip(bytes, 0x80, 0x4300);
  if ((Byte)-1 > 0) high = tc_subtract_bfloat16_pairs(0x43804380, high);
  return tc_subtract_bfloat16_pairs(tc_mask_and_flip(bytes, 0x7f, 0x4300), high);
}

// For sm_90 the assembler joins two integer minima into one instruction, and loses the sign of a negated operand. This
// permutation changes nothing and costs at most one instruction, but keeps them apart.
static __device__ __forceinline__ int tc_apart(int x) {
  asm("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(x));
  return x;
}

static __device__ __forceinline__ int tc_min_int(int a, int b) { return tc_apart(a < b ? a : b); }

static __device__ __forceinline__ int tc_max_int(int a, int b) { return tc_apart(a > b ? a : b); }

static __device__ __forceinline__ float tc_min_float(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float c;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b));
  return c;
#else
  return a < b || a != a ? a : b;
#endif
}

static __device__ __forceinline__ float tc_max_float(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float c;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b));
  return c;
#else
  return a > b || a != a ? a : b;
#endif
}

static __device__ __forceinline__ float tc_fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

static __device__ __forceinline__ float tc_fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

static __device__ __forceinline__ float tc_fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// Only a copy of 16 bytes can pass by the first-level cache.
template <int kBytes>
static __device__ __forceinline__ void tc_copy_async(void* to, const void* from, bool wanted = true) {
  const uint32 place = (uint32)__cvta_generic_to_shared(to);
  const uint64 source = __cvta_generic_to_global(from);
  const int size = wanted ? kBytes : 0;
  if (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(source), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(place), "l"(source), "r"(size), "n"(kBytes)
                 : "memory");
  }
}

// One thread arrives for its block: the block's barriers extend its release and its acquire to the others.
static __device__ __forceinline__ void tc_cooperative_barrier(int* counter, int blocks, bool is_leader) {
  __syncthreads();
  if (is_leader) {
    const uint64 place = __cvta_generic_to_global(counter);
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(place) : "memory");
    int arrived;
    do {
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(arrived) : "l"(place) : "memory");
    } while (arrived < blocks);
  }
  __syncthreads();
}

// Replaces an element by combine(element), through the aligned word that holds it.
template <class Word, class T, class Combine>
static __device__ __forceinline__ void tc_atomic_update(T* address, Combine combine) {
  const int byte = sizeof(T) < sizeof(Word) ? (uint64)address % sizeof(Word) : 0;
  Word* const word = (Word*)((char*)address - byte);
  const Word mask = ~(Word)0 >> 8 * (sizeof(Word) - sizeof(T)) << 8 * byte;
  Word seen = *(volatile Word*)word;
  while (true) {
    Word bits = seen >> 8 * byte;
    T element;
    memcpy(&element, &bits, sizeof(T));
    element = combine(element);
    memcpy(&bits, &element, sizeof(T));
    const Word expected = seen, wanted = (seen & ~mask) | (bits << 8 * byte & mask);
    if (wanted == expected || (seen = atomicCAS(word, expected, wanted)) == expected) return;
  }
}

// The instruction flushes subnormals. Beside a term of this size one is lost to rounding anyway, and none can result.
static __device__ __forceinline__ bool tc_hides_subnormals(float x) { return !(fabsf(x) < 0x1p-100f); }

static __device__ __noinline__ void tc_atomic_add_tiny(float* address, float x) {
  tc_atomic_update<uint32>(address, [=](float old) { return old + x; });
}

static __device__ __forceinline__ void tc_atomic_add(float* address, float x) {
  if (tc_hides_subnormals(x)) {
    atomicAdd(address, x);
  } else if (x != 0) {
    tc_atomic_add_tiny(address, x);
  }
}

static __device__ __forceinline__ void tc_atomic_add2(float* address, float x, float y) {
#if __CUDA_ARCH__ >= 900
  if (tc_hides_subnormals(x) && tc_hides_subnormals(y)) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(address)), "f"(x), "f"(y)
                 : "memory");
    return;
  }
#endif
  tc_atomic_add(address, x);
  tc_atomic_add(address + 1, y);
}

static __device__ __forceinline__ void tc_atomic_add4(float* address, float x, float y, float z, float w) {
#if __CUDA_ARCH__ >= 900
  if (tc_hides_subnormals(x) && tc_hides_subnormals(y) && tc_hides_subnormals(z) && tc_hides_subnormals(w)) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)), "f"(x),
                 "f"(y), "f"(z), "f"(w)
                 : "memory");
    return;
  }
#endif
  tc_atomic_add(address, x);
  tc_atomic_add(address + 1, y);
  tc_atomic_add(address + 2, z);
  tc_atomic_add(address + 3, w);
}
