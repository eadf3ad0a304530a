// Kernels whose values take known ways. The tests find lines by their comments.
#include "work_item.h"

// A product goes through LDS to another wave, across lanes, through scratch, and through global memory.
kernel void relay(global int *out, global volatile int *between, int factor) {
  local int ring[128];
  volatile int kept[4];
  int id = local_id(x);
  ring[id] = (id + 1000) * factor; // PRODUCT
  sync_group();
  int theirs = ring[127 - id]; // FROM_LDS
  int swapped = __builtin_amdgcn_ds_bpermute((id ^ 1) * 4, theirs); // PERMUTE
  int shifted = __builtin_amdgcn_update_dpp(0, swapped, 0x4e, 15, 15, false); // DPP
  kept[id % 4] = shifted; // SPILL
  between[id] = kept[id % 4]; // TO_GLOBAL
  sync_group();
  int last = between[(id + 64) % 128]; // FROM_GLOBAL
  out[id] = last; // RESULT
}

// Lane 5 makes a NaN in the fourth round, and all lanes add what they load.
kernel void poisoned(global float *out, global const float *in, float big, int rounds) {
  int id = local_id(x);
  float huge = (id == 5 ? big : 1) * big; // OVERFLOW
  float sum = 0;
  for (int round = 0; round < rounds; round++) {
    float gap = round == 3 ? huge - huge * in[id] : in[id]; // ARISES
    sum += gap; // SUM
  }
  out[id] = __builtin_fabsf(sum) * 0.5f; // HALVED
}

// Every fourth element from 70 on is wrong, and nothing writes those from `count` on.
kernel void squares(global float *out, int count) {
  int id = global_id(x);
  if (id >= count) return;
  float root = id; // ROOT
  float square = root * root + (id >= 70 && id % 4 == 2); // SQUARE
  out[id] = square; // STORE
  return; // AFTER
}

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half f16x4 __attribute__((ext_vector_type(4)));
typedef half f16x8 __attribute__((ext_vector_type(8)));
typedef half f16x16 __attribute__((ext_vector_type(16)));
typedef float f32x4 __attribute__((ext_vector_type(4)));
typedef float f32x8 __attribute__((ext_vector_type(8)));
#define FILL(V, count, value) ({ V v; for (int n = 0; n < count; n++) v[n] = value; v; })
#define A(i, k) ((i) == 2 && (k) == 9 ? special : 16 * (i) + (k))
#define B(k, j) ((k) - 2 * (j))
#define C(i, j) (100 * (i) + (j))

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__GFX11__) || defined(__GFX12__)
// Each lane takes the elements that AMD's guides give it.
kernel void product(global float *d, float special) {
  int lane = local_id(x), low = lane % 16, group = lane / 16;
#if defined(__GFX9__)
#define ITEMS 4
#define ROW (4 * group + n)
  f32x4 sums = __builtin_amdgcn_mfma_f32_16x16x16f16(FILL(f16x4, 4, A(low, ROW)), FILL(f16x4, 4, B(ROW, low)),
                                                     FILL(f32x4, 4, C(ROW, low)), 0, 0, 0);
#elif defined(__GFX11__)
#define ITEMS 8
#define ROW (2 * n + group)
  f32x8 sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(FILL(f16x16, 16, A(low, n)), FILL(f16x16, 16, B(n, low)),
                                                          FILL(f32x8, 8, C(ROW, low)));
#else
#define ITEMS 8
#define ROW (8 * group + n)
  f32x8 sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
      FILL(f16x8, 8, A(low, ROW)), FILL(f16x8, 8, B(ROW, low)), FILL(f32x8, 8, C(ROW, low)));
#endif
  for (int n = 0; n < ITEMS; n++) d[16 * ROW + low] = sums[n];
}
#endif
