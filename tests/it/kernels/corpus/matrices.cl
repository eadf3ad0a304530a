// MFMA and WMMA. Each lane loads the elements that AMD's guides give it, and the result is a plain product.
#include "harness.h"

VECTOR(f16, 4); VECTOR(f16, 8); VECTOR(f16, 16); VECTOR(f32, 4); VECTOR(f32, 8); VECTOR(f32, 16);
VECTOR(f64, 4); VECTOR(i32, 4); VECTOR(i32, 8); VECTOR(i8, 8); VECTOR(i8, 16); VECTOR(i32, 2);

// Small whole numbers, so that every format holds them and every order of summing agrees.
#define A(i, k) ((i32)(t->inputs[(i) * 7 + (k)].u[0] % 13) - 6)
#define B(k, j) ((i32)(t->inputs[(j) * 5 + (k)].u[1] % 11) - 5)
#define C(i, j) ((i32)(i) - 2 * (i32)(j))
#define FILL(V, count, value) ({ V v; for (u32 n = 0; n < count; n++) v[n] = value; v; })

// Each wave leaves D in its own quarter of LDS. Where a target lacks the instruction, loops compute it.
#define SHOW(size, depth, by_instruction) { \
  if (!(by_instruction)) \
    for (u32 at = lane; at < size * size; at += wave_size) { \
      i32 sum = C(at / size, at % size); \
      for (u32 k = 0; k < depth; k++) sum += A(at / size, k) * B(k, at % size); \
      d[at] = sum; \
    } \
  sync_group(); \
  for (u32 at = 0; at < size * size; at += 128) put(d[(at + t->item) % (size * size)]); \
  sync_group(); \
}
// `row` is that of item n, whose column is lane % size.
#define STORED(size, count, row, V, product) ({ \
  V c = FILL(V, count, C(row, lane % size)), result = product; \
  for (u32 n = 0; n < count; n++) d[(row) * size + lane % size] = result[n]; \
  1; })

#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define MFMA(...) STORED(__VA_ARGS__)
#else
#define MFMA(...) 0
#endif
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define MFMA_F64(...) STORED(__VA_ARGS__)
#else
#define MFMA_F64(...) 0
#endif

#if LANES == 32
#define SIZED(name) name##_w32
#define ACCUMULATOR(T) T##x8
#else
#define SIZED(name) name##_w64
#define ACCUMULATOR(T) T##x4
#endif
#if defined(__GFX11__)
#define WMMA_F16 STORED(16, 256 / LANES, n * (LANES / 16) + lane / 16, ACCUMULATOR(f32), \
  SIZED(__builtin_amdgcn_wmma_f32_16x16x16_f16)(FILL(f16x16, 16, A(lane % 16, n)), FILL(f16x16, 16, B(n, lane % 16)), c))
#define WMMA_I8 STORED(16, 256 / LANES, n * (LANES / 16) + lane / 16, ACCUMULATOR(i32), \
  SIZED(__builtin_amdgcn_wmma_i32_16x16x16_iu8)(1, __builtin_bit_cast(i32x4, FILL(i8x16, 16, A(lane % 16, n))), \
                                                1, __builtin_bit_cast(i32x4, FILL(i8x16, 16, B(n, lane % 16))), c, 0))
#elif defined(__gfx1250__)
// Its products are deeper, so the rest of K is zero.
#define WMMA_F16 STORED(16, 8, lane / 16 * 8 + n, f32x8, __builtin_amdgcn_wmma_f32_16x16x32_f16( \
  0, FILL(f16x16, 16, n < 8 ? A(lane % 16, lane / 16 * 8 + n) : 0), \
  0, FILL(f16x16, 16, n < 8 ? B(lane / 16 * 8 + n, lane % 16) : 0), 0, c, 0, 0))
#define WMMA_I8 0
#elif defined(__GFX12__) && LANES == 32
#define WMMA_F16 STORED(16, 8, lane / 16 * 8 + n, f32x8, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12( \
  FILL(f16x8, 8, A(lane % 16, lane / 16 * 8 + n)), FILL(f16x8, 8, B(lane / 16 * 8 + n, lane % 16)), c))
#define WMMA_I8 STORED(16, 8, lane / 16 * 8 + n, i32x8, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12( \
  1, __builtin_bit_cast(i32x2, FILL(i8x8, 8, A(lane % 16, lane / 16 * 8 + n))), \
  1, __builtin_bit_cast(i32x2, FILL(i8x8, 8, B(lane / 16 * 8 + n, lane % 16))), c, 0))
#else
#define WMMA_F16 0
#define WMMA_I8 0
#endif

BODY {
  u32 lane = t->item % wave_size;
  LOCAL i16 *d = (LOCAL i16 *)t->lds + t->item / wave_size * 1024;
  SHOW(16, 4, MFMA(16, 4, lane / 16 * 4 + n, f32x4,
                   __builtin_amdgcn_mfma_f32_16x16x4f32(A(lane % 16, lane / 16), B(lane / 16, lane % 16), c, 0, 0, 0)))
  SHOW(32, 2, MFMA(32, 16, n / 4 * 8 + lane / 32 * 4 + n % 4, f32x16,
                   __builtin_amdgcn_mfma_f32_32x32x2f32(A(lane % 32, lane / 32), B(lane / 32, lane % 32), c, 0, 0, 0)))
  SHOW(16, 16, MFMA(16, 4, lane / 16 * 4 + n, f32x4,
                    __builtin_amdgcn_mfma_f32_16x16x16f16(FILL(f16x4, 4, A(lane % 16, lane / 16 * 4 + n)),
                                                          FILL(f16x4, 4, B(lane / 16 * 4 + n, lane % 16)), c, 0, 0, 0)))
  SHOW(32, 8, MFMA(32, 16, n / 4 * 8 + lane / 32 * 4 + n % 4, f32x16,
                   __builtin_amdgcn_mfma_f32_32x32x8f16(FILL(f16x4, 4, A(lane % 32, lane / 32 * 4 + n)),
                                                        FILL(f16x4, 4, B(lane / 32 * 4 + n, lane % 32)), c, 0, 0, 0)))
  SHOW(16, 4, MFMA_F64(16, 4, n * 4 + lane / 16, f64x4,
                       __builtin_amdgcn_mfma_f64_16x16x4f64(A(lane % 16, lane / 16), B(lane / 16, lane % 16), c, 0, 0, 0)))
  SHOW(16, 16, WMMA_F16)
  SHOW(16, 16, WMMA_I8)
}
