// The sequences for division and square roots, which are exact, and for transcendentals, which are close.
#include "harness.h"

BODY {
#pragma nounroll
  for (u32 n = 0; n < 24; n++) {
    GLOBAL const Input *other = &t->inputs[(t->id + n) % ITEMS];
    put_f(own.f[n % 4] / other->f[1]);
    put_d(own.d[n % 4] / other->d[1]);
    near_h(1, own.h[n % 4] / other->h[1]);
    // Quotients around the least denormal, where the last step must not round twice.
    put_f(own.small[0] * 0x1p-30f / __builtin_ldexpf(other->small[1], 95 + n));
    put_d(own.small[0] * 0x1.0000000123p-30 / __builtin_ldexp(other->small[1], 991 + n));
  }
  for (u32 n = 0; n < 4; n++) {
    put_f(1 / own.f[n]);
    put_f(__builtin_sqrtf(own.f[n]));
    put_d(__builtin_sqrt(own.d[n]));
    put_h(either(__builtin_sqrtf16(own.h[n]), (f16)__builtin_sqrt(own.h[n])));
    near_f(1, __builtin_exp2f(own.f[n]));
    near_f(2, __builtin_log2f(own.f[n]));
    near_f(2, __builtin_expf(own.f[n]));
    near_f(3, __builtin_logf(own.f[n]));
    near_h(1, either(__builtin_exp2f16(own.h[n]), (f16)__builtin_exp2(own.h[n])));
    near_h(1, either(__builtin_log2f16(own.h[n]), (f16)__builtin_log2(own.h[n])));
  }
  f32 x = own.small[0];
  const f64 turn = 6.283185307179586;
  near_f(1, 2 + either(__builtin_amdgcn_sinf(x), (f32)__builtin_sin(turn * x)));
  near_f(1, 2 + either(__builtin_amdgcn_cosf(x), (f32)__builtin_cos(turn * x)));
  near_f(1, either(__builtin_amdgcn_rsqf(x), (f32)(1 / __builtin_sqrt(x))));
  put_f(either(__builtin_amdgcn_fractf(x), __builtin_fminf(x - __builtin_floorf(x), 0x1.fffffep-1f)));
  put_d(either(__builtin_amdgcn_trig_preop(x, 0), 0x1.45f306dc9c882p-1));
}
