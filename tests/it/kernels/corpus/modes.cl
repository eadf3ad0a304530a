// MODE's rounding directions and denormal flushing, against the host's own rounding modes.
#include "harness.h"

#ifdef HOST
#include <fenv.h>
static const int directions[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
#define FLUSHED(T, value, unless) ({ T x = value; !(unless) && x < LEAST_##T && x > -LEAST_##T ? (T)(x * 0) : x; })
#define LEAST_f32 0x1p-126
#define LEAST_f64 0x1p-1022
#define IN_MODE(To, From, v, instruction, formula) ({ \
  volatile From a = FLUSHED(From, v[0], denorm & 1), b = FLUSHED(From, v[1], denorm & 1); \
  volatile From c = FLUSHED(From, v[2], denorm & 1); \
  fesetround(directions[round]); \
  volatile To result = formula; \
  fesetround(FE_TONEAREST); \
  FLUSHED(To, result, denorm & 2); })
#else
#define IN_MODE(To, From, v, instruction, formula) ({ \
  To result; \
  __asm volatile("s_setreg_b32 hwreg(HW_REG_MODE, 0, 8), %4\ns_nop 3\n" instruction \
                 "\ns_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 8), 0xf0\ns_nop 3" \
                 : "=v"(result) : "v"(v[0]), "v"(v[1]), "v"(v[2]), "s"(__builtin_amdgcn_readfirstlane(round * 0x05 | denorm * 0x50))); \
  result; })
#endif

BODY {
#pragma nounroll
  for (u32 turn = 0; turn < 7; turn++) {
    u32 round = turn < 4 ? turn : 0, denorm = turn < 4 ? 3 : turn - 4;
    put_f(IN_MODE(f32, f32, own.f, "v_add_f32 %0, %1, %2", a + b));
    put_f(IN_MODE(f32, f32, own.f, "v_sub_f32 %0, %1, %1", a - a));
    put_f(IN_MODE(f32, f32, own.f, "v_mul_f32 %0, %1, %2", a * b));
    put_f(IN_MODE(f32, f32, own.f, "v_fma_f32 %0, %1, %2, %3", __builtin_fmaf(a, b, c)));
    put_d(IN_MODE(f64, f64, own.d, "v_add_f64 %0, %1, %2", a + b));
    put_d(IN_MODE(f64, f64, own.d, "v_mul_f64 %0, %1, %2", a * b));
    put_d(IN_MODE(f64, f64, own.d, "v_fma_f64 %0, %1, %2, %3", __builtin_fma(a, b, c)));
    put_f(IN_MODE(f32, f64, own.d, "v_cvt_f32_f64 %0, %1", a));
    put_d(IN_MODE(f64, f32, own.f, "v_cvt_f64_f32 %0, %1", a));
  }
}
