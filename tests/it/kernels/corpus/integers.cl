// Integer arithmetic of every width, on values that differ between lanes and on values that do not.
#include "harness.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define SATURATING(op, T, a, b) \
  ({ T result; __builtin_##op##_overflow(a, b, &result) ? (T)-1 > 0 ? SATURATED_##op : (a) < 0 ? least : most : result; })
#define SATURATED_add most
#define SATURATED_sub least

#define OF_TYPE(T) { \
  T a = (T)x, b = (T)y, c = (T)z, bits = 8 * sizeof(T), ignored; \
  T least = (T)-1 > 0 ? 0 : (T)(1ul << (bits - 1)), most = ~least, divisor = b == 0 || b == (T)-1 ? 7 : b; \
  put((T)(a + b)); put((T)(a - b)); put((T)(a * b)); put((T)(a * b + c)); put((T)(a + b + c)); put((T)(9 - a)); \
  put((T)(a / divisor)); put((T)(a % divisor)); put((T)(a / 10)); put((T)(a < 0 ? -a : a)); \
  put((T)(a << (b & (bits - 1)))); put((T)(a >> (b & (bits - 1)))); put((T)((a << 3) + b)); \
  put((T)(a & b | ~a & c)); put((T)~(a ^ b)); put((T)(a ^ b ^ c)); put((T)(a | ~b)); put((T)~(a & b)); \
  put(MIN(a, b)); put(MAX(MAX(a, b), c)); put(MIN(MAX(a, b), c)); put(MAX(MIN(a, b), MIN(MAX(a, b), c))); \
  put((a < b) | (a <= c) << 1 | (a == b) << 2 | (b != c) << 3 | (b > 100) << 4 | (c >= a) << 5); \
  put(SATURATING(add, T, a, b)); put(SATURATING(sub, T, a, b)); put(__builtin_mul_overflow(a, b, &ignored)); \
}

FUNCTION __attribute__((always_inline)) void all(Test *t, u64 x, u64 y, u64 z) {
  OF_TYPE(u8)
  OF_TYPE(i8)
  OF_TYPE(u16)
  OF_TYPE(i16)
  OF_TYPE(u32)
  OF_TYPE(i32)
  OF_TYPE(u64)
  OF_TYPE(i64)
  u32 a = x, b = y, c = z;
  put(__builtin_popcount(a) + b);
  put(__builtin_popcountl(x));
  put(a ? __builtin_clz(a) : -1);
  put(a ? __builtin_ctz(a) : 32);
  put(x ? __builtin_clzl(x) + 64 * __builtin_ctzl(x) : 0);
  put(__builtin_clrsb(a));
  put(__builtin_bitreverse32(a));
  put(__builtin_bitreverse64(x));
  put(__builtin_bswap32(a));
  // With 16-bit registers and no optimisation, clang 22 moves only half of each dword for __builtin_bswap64.
  put((u64)__builtin_bswap32(a) << 32 | __builtin_bswap32(x >> 32));
  put(__builtin_rotateleft32(a, b));
  put(__builtin_rotateright64(x, y));
  put((u64)a * b >> 32);
  put((i64)(i32)a * (i32)b + z);
  put((a & 0xffffff) * (b & 0xffffff) + c);
  put((u64)(a & 0xffffff) * (b & 0xffffff));
  put((i64)((i32)a << 8 >> 8) * ((i32)b << 8 >> 8));
  put((a >> 5 & 0x7ff) + ((i32)b << 9 >> 20));
  put(a >> (b & 31) & ((1u << (c & 31)) - 1));
  put(((1u << (a & 31)) - 1) << (b & 31));
  put((a >> 8 & 0xff) + (b >> 16) * (i8)(c >> 24));
  put(a >> 24 | b << 24 | c & 0xff00 | a << 16 & 0xff0000);
  put(a & 0xffff | b << 16);
  put(a >> 16 | b & 0xffff0000);
  put((a | 1u << (b & 31)) & ~(1u << (c & 31)));
  put(a >> (b & 31) & 1 ? x : y);
  put(MAX(a, b) - MIN(a, b) + c);
  put(((unsigned __int128)x * y + z) >> 64);
}

VECTOR(u16, 2);
VECTOR(i16, 2);
VECTOR(u8, 4);
#define PACKED(V) { \
  V a = __builtin_bit_cast(V, (u32)own.u[0]), b = __builtin_bit_cast(V, (u32)own.u[1]), c = b.yx; \
  V results[] = {a + b, a - c, a * b + c, a << (b & (V)7), a >> (c & (V)7), a + (V)3, a * (V)-2, \
                 __builtin_elementwise_min(a, c), __builtin_elementwise_max(b, c), \
                 __builtin_elementwise_add_sat(a, b), __builtin_elementwise_sub_sat(a, c)}; \
  _Pragma("unroll") for (int n = 0; n < 11; n++) put(__builtin_bit_cast(u32, results[n])); \
}

BODY {
  all(t, own.u[0], own.u[1], own.u[2]);
#pragma nounroll
  for (int n = 0; n < 4; n++) all(t, common(n).u[0], common(n).u[1], common(n).u[2]);
  PACKED(u16x2)
  PACKED(i16x2)
  u8x4 a = __builtin_bit_cast(u8x4, (u32)own.u[0]), b = __builtin_bit_cast(u8x4, (u32)own.u[1]);
  put(__builtin_bit_cast(u32, (u8x4)(a * b.wzyx + a.yyxz)));
}
