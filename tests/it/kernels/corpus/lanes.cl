// Cross-lane operations and other builtins, against what the ISA guides say in words.
#include "harness.h"

// What lane `n` of this wave holds.
#define of(n) ((u32)t->inputs[t->id - lane + (n)].u[0])
#define dpp(control, rows, banks, zero) __builtin_amdgcn_update_dpp(b, a, control, rows, banks, zero)
#define ANYWHERE(...) put(either(__VA_ARGS__))
// The host has no targets, so elsewhere the kernel computes the host's answer.
#if defined(__GFX9__)
#define ON_GFX9 ANYWHERE
#define FROM_GFX10(gpu, host) put(host)
#else
#define ON_GFX9(gpu, host) put(host)
#define FROM_GFX10 ANYWHERE
#endif

VECTOR(f16, 2);

FUNCTION i32 dot(u32 a, u32 b, u32 bits) {
  i32 sum = 0;
  for (u32 at = 0; at < 32; at += bits) sum += ((i32)a << at >> (32 - bits)) * ((i32)b << at >> (32 - bits));
  return sum;
}

FUNCTION u32 byte_distance(u32 a, u32 b) {
  u32 sum = 0;
  for (u32 at = 0; at < 32; at += 8) sum += __builtin_abs((u8)(a >> at) - (u8)(b >> at));
  return sum;
}

BODY {
  u32 a = own.u[0], b = own.u[1], lane = t->item % wave_size, row = lane & ~15, column = lane % 16;
  u64 odd = 0;
  for (u32 n = 0; n < wave_size; n++) odd |= (u64)(of(n) & 1) << n;

  ANYWHERE(__builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0)), lane);
  ANYWHERE(__builtin_amdgcn_ballot_w64(a & 1), odd);
  ANYWHERE((u32)__builtin_amdgcn_readlane(a, common(0).u[0] % 32), of(common(0).u[0] % 32));
  put(a & 1 ? either((u32)__builtin_amdgcn_readfirstlane(a), of(__builtin_ctzl(odd))) : 0);
  ANYWHERE((u32)__builtin_amdgcn_ds_bpermute(4 * (lane & 32 | b % 32), a), of(lane & 32 | b % 32));
  ON_GFX9((u32)__builtin_amdgcn_ds_bpermute(4 * b, a), of(b % wave_size));
  ANYWHERE((u32)__builtin_amdgcn_ds_permute(4 * (lane & 32 | (lane + 5) % 32), a), of(lane & 32 | (lane + 27) % 32));
  ANYWHERE((u32)__builtin_amdgcn_ds_swizzle(a, 0x401f), of(lane ^ 16));
  ANYWHERE((u32)__builtin_amdgcn_ds_swizzle(a, 0x0078), of(lane & ~7 | 3));
  ANYWHERE((u32)__builtin_amdgcn_ds_swizzle(a, 0x801b), of(lane ^ 3));

  ANYWHERE((u32)dpp(0xb1, 15, 15, 0), of(lane ^ 1));
  ANYWHERE((u32)dpp(0x103, 15, 15, 0), column < 13 ? of(lane + 3) : b);
  ANYWHERE((u32)dpp(0x112, 15, 15, 1) + b, (column >= 2 ? of(lane - 2) : 0) + b);
  ANYWHERE((u32)dpp(0x125, 15, 6, 0), column >= 4 && column < 12 ? of(row + (column + 11) % 16) : b);
  ANYWHERE((u32)dpp(0x140, 5, 15, 0), row & 16 ? b : of(row + 15 - column));
  ANYWHERE((u32)dpp(0x141, 15, 15, 0), of(lane ^ 7));
  ON_GFX9((u32)dpp(0x138, 15, 15, 0), lane ? of(lane - 1) : b);
  ON_GFX9((u32)dpp(0x134, 15, 15, 0), of((lane + 1) % wave_size));
  ON_GFX9((u32)dpp(0x142, 10, 15, 0), row & 16 ? of(row - 1) : b);
  ON_GFX9((u32)dpp(0x143, 12, 15, 0), row & 32 ? of(31) : b);
  FROM_GFX10((u32)dpp(0x157, 15, 15, 0), of(row + 7));
  FROM_GFX10((u32)dpp(0x169, 15, 15, 0), of(lane ^ 9));
  FROM_GFX10((u32)__builtin_amdgcn_mov_dpp8(a, 001234567), of(lane ^ 7));
  FROM_GFX10((u32)__builtin_amdgcn_permlane16(b, a, 0x89abcdef, 0x01234567, 0, 0), of(lane ^ 15));
  FROM_GFX10((u32)__builtin_amdgcn_permlanex16(b, a, 0x76543210, 0xfedcba98, 0, 0), of(lane ^ 16));

  ANYWHERE(__builtin_amdgcn_sad_u8(a, b, 9), byte_distance(a, b) + 9);
  ANYWHERE(__builtin_amdgcn_alignbyte(a, b, lane), (u32)(((u64)a << 32 | b) >> lane % 4 * 8));
  ANYWHERE(__builtin_amdgcn_perm(a, b, 0x0c0d0b05), 0xff0000 | (a >> 31) * 0xff00 | a >> 8 & 0xff);
  ANYWHERE((i32)__builtin_amdgcn_sbfe(a, 28, 8), (i32)a >> 28);

  f16x2 x = {(f16)(i8)a, (f16)(i8)b}, y = {(f16)(lane % 5), -2};
  f32 products = (f32)x.x * y.x + (f32)x.y * y.y + 3;
  i32 bytes = dot(a, b, 8) + 5, nibbles = dot(a, b, 4) + 5;
#if defined(__GFX11__) || defined(__GFX12__)
#ifndef __gfx1250__
  products = __builtin_amdgcn_fdot2(x, y, 3, 0);
#endif
  bytes = __builtin_amdgcn_sudot4(1, a, 1, b, 5, 0), nibbles = __builtin_amdgcn_sudot8(1, a, 1, b, 5, 0);
#elif !defined(HOST) && !defined(__gfx900__) && !defined(__gfx1010__)
  products = __builtin_amdgcn_fdot2(x, y, 3, 0);
  bytes = __builtin_amdgcn_sdot4(a, b, 5, 0), nibbles = __builtin_amdgcn_sdot8(a, b, 5, 0);
#endif
  put_f(products);
  put(bytes);
  put(nibbles);
}
