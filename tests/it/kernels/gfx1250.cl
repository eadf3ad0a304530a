// What only gfx1250 has. Each lane leaves one dword in each row of `out`.
#include "work_item.h"

typedef uint uint2 __attribute__((ext_vector_type(2)));
typedef uint uint4 __attribute__((ext_vector_type(4)));
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half half2 __attribute__((ext_vector_type(2)));
#define PUT(value) (out[32 * row++ + lane] = (value))

kernel void buffers(global uint *out, global uint *in, ulong bytes) {
  uint lane = local_id(x), row = 0;
  __amdgpu_buffer_rsrc_t buffer = __builtin_amdgcn_make_buffer_rsrc(in, 0, bytes, 0);
  PUT(__builtin_amdgcn_raw_buffer_load_b32(buffer, 8 * lane, 0, 0));
  PUT(__builtin_amdgcn_raw_buffer_load_b32(buffer, lane & 1 ? 0x80000000 : 4 * lane, 100, 0));
  uint4 wide = __builtin_amdgcn_raw_buffer_load_b128(buffer, 16 * lane, 0, 0);
  PUT(wide.x);
  PUT(wide.y + wide.z + wide.w);
  __builtin_amdgcn_raw_buffer_store_b32(7, __builtin_amdgcn_make_buffer_rsrc(out + 32 * row, 0, 40, 0), 4 * lane, 0, 0);
}

kernel void lanes(global uint *out, uint three, uint eight) {
  uint lane = local_id(x), row = 0;
  PUT(__builtin_amdgcn_permlane_bcast(lane, three, eight));
  PUT(__builtin_amdgcn_permlane_up(lane, three, eight));
  PUT(__builtin_amdgcn_permlane_down(lane, three, eight));
  PUT(__builtin_amdgcn_permlane_xor(lane, three, eight));
  PUT(__builtin_amdgcn_permlane_idx_gen(lane + three, eight));
}

kernel void bytes(global uint *out, uint zero) {
  uint lane = local_id(x), row = 0;
  uint2 reversed = (uint2)(0x89abcdef + zero, 0x01234567);
  PUT(__builtin_amdgcn_perm_pk16_b4_u4(0x13579bdf + zero, 0x02468ace, reversed)[0]);
  PUT(__builtin_amdgcn_perm_pk16_b6_u4(0xfc000000 + zero, 0x15, reversed)[2]);
  PUT(__builtin_amdgcn_perm_pk16_b8_u4(0xffeeddccbbaa9988 + zero, 0x7766554433221100, reversed)[1]);
  PUT(__builtin_amdgcn_sat_pk4_i4_i8(0x8003fe10 + zero));
  PUT(__builtin_amdgcn_sat_pk4_u4_u8(0x8003fe00 + zero));
  PUT(__builtin_astype(__builtin_amdgcn_cvt_f16_fp8(0x00c40000 + zero, 2), ushort));
  PUT(__builtin_astype(__builtin_amdgcn_cvt_pk_f16_fp8(0x7e38 + zero), uint));
  PUT(__builtin_astype(__builtin_amdgcn_cvt_pk_f16_bf8(0x7cbd + zero), uint));
  PUT((ushort)__builtin_amdgcn_cvt_pk_fp8_f16(__builtin_astype(0xc2003c00 + zero, half2)));
  PUT((ushort)__builtin_amdgcn_cvt_pk_bf8_f16(__builtin_astype(0x3d803c80 + zero, half2)));
}
