// f16, f32 and f64, with denormals, infinities and NaNs. What IEEE 754 defines must be exact.
#include "harness.h"

// The sign of a zero minimum is not defined, so it is added away.
#define OF_TYPE(T, put_t, s, v) { \
  T a = v[0], b = v[1], c = v[2]; \
  put_t(a + b); put_t(a - b); put_t(-a * b); put_t((T)(a * b) + c); put_t(__builtin_fabs##s(a) - (T)0.5); \
  put_t(FMA(a, b, c)); put_t(FMA(a, -b, (T)3.25)); put_t(FMA(a, (T)1.375, c)); put_t(__builtin_copysign##s(a, b)); \
  put_t(__builtin_fmin##s(a, b) + (T)0); put_t(__builtin_fmax##s(__builtin_fmax##s(a, b), c) + (T)0); \
  put_t(__builtin_fmin##s(__builtin_fmax##s(a, (T)-2), (T)4)); \
  put_t(__builtin_fmin##s(__builtin_fmax##s(a * b, (T)0), (T)1) + (T)0); \
  put_t(__builtin_floor##s(a)); put_t(__builtin_ceil##s(a)); put_t(__builtin_trunc##s(a)); \
  put_t(__builtin_rint##s(a)); put_t(__builtin_round##s(a)); put_t(a < b ? -c : a); \
  put((a < b) | (a <= b) << 1 | (a == c) << 2 | (a != b) << 3 | !(a > c) << 4 | !(b >= c) << 5 | \
      __builtin_isunordered(a, b) << 6 | __builtin_islessgreater(a, c) << 7); \
  put(!!__builtin_isinf(a) | !!__builtin_isnormal(a) << 1 | __builtin_isfpclass(a, 0x94) << 2); \
  T sized = __builtin_fabs##s(a) < (T)30000 ? a : (T)-7.5; \
  put((i16)sized); put((i32)sized); put((u32)__builtin_fabs##s(sized)); put((i64)sized); \
  put_t((T)(i32)bits); put_t((T)(u32)bits); put_t((T)(u8)(bits >> 8)); put_t((T)(i16)bits); put_t((T)(u16)bits); \
  put_h((f16)a); put_f((f32)a); put_d((f64)a); \
}

FUNCTION __attribute__((always_inline)) void all(Test *t, GLOBAL const Input *in) {
  u64 bits = in->u[0];
#define FMA(a, b, c) either(__builtin_fmaf16(a, b, c), (f16)((f64)(a) * (b) + (c)))
  OF_TYPE(f16, put_h, f16, in->h)
#undef FMA
#define FMA __builtin_fmaf
  OF_TYPE(f32, put_f, f, in->f)
#undef FMA
#define FMA __builtin_fma
  OF_TYPE(f64, put_d, , in->d)
  int exponent;
  put_f((f32)bits);
  put_f((f32)(i64)bits);
  put_d((f64)bits);
  put_d((f64)(i64)bits);
  put(__builtin_fabs(in->d[0]) < 0x1p62 ? (i64)in->d[0] : 0);
  put(in->f[0] > 0 && in->f[0] < 0x1p63f ? (u64)in->f[0] : 0);
  put_f(__builtin_ldexpf(in->f[0], (i32)bits % 300));
  put_d(__builtin_ldexp(in->d[0], (i32)bits % 2200));
  put_f(__builtin_frexpf(in->f[0], &exponent));
  put(__builtin_isfinite(in->f[0]) ? exponent : 0);
  put_d(__builtin_frexp(in->d[0], &exponent));
  put(__builtin_isfinite(in->d[0]) ? exponent : 0);
  put_f(__builtin_fmaf(in->h[0], in->f[1], -(f32)in->h[3]));
  put_f(__builtin_fmaf(__builtin_fabsf(in->h[1]), in->h[2], in->small[0]));
}

VECTOR(f16, 2);
VECTOR(f32, 2);
#define PACKED(V, put_t, v) { \
  V a = {v[0], v[1]}, b = {v[2], v[3]}; \
  V results[] = {a + b, a * b.yx, a - b.xx, a * (V)2, -a + (V){1, -4}, a * (V){v[0], 3}}; \
  _Pragma("unroll") for (int n = 0; n < 6; n++) { put_t(results[n].x); put_t(results[n].y); } \
}

// bf16 is the high half of an f32, rounded to even.
FUNCTION f32 through_bf16(f32 value) {
  u32 bits = f32_as_u32(value);
  return either((f32)(__bf16)value, value != value ? value : u32_as_f32((bits + 0x7fff + (bits >> 16 & 1)) & ~0xffff));
}

BODY {
  all(t, &own);
#pragma nounroll
  for (int n = 0; n < 4; n++) all(t, &common(n));
  PACKED(f16x2, put_h, own.h)
  PACKED(f32x2, put_f, own.f)
  f32x2 a = {own.f[0], own.f[1]}, b = {own.f[2], own.f[3]}, c = -b.yx, d = a.yy, fused = __builtin_elementwise_fma(a, c, d);
  put_f(fused.x);
  put_f(fused.y);
  // For gfx1250, clang 22 makes this product an FMA with +0, which loses the sign of a zero.
  put_f(through_bf16(through_bf16(own.f[0]) * through_bf16(own.f[1])) + 0);
}
