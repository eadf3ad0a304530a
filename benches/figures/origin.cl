// Runs in which `origin` has a long way to go, and little that it can pass over.
#include "work_item.h"

// The value waits in a register while its wave does arithmetic.
kernel void in_register(global float *out, float factor, int rounds) {
  float kept = ((global volatile float *)out)[1], x = local_id(x);
  for (int round = 0; round < rounds; round++) x = x * factor + 1;
  out[64 + local_id(x)] = x;
  out[0] = kept;
}

// It waits in LDS, to which its workgroup stores all the time.
kernel void in_lds(global float *out, float factor, int rounds) {
  local volatile float shared[257];
  shared[256] = factor * 3;
  for (int round = 0; round < rounds; round++) {
    shared[local_id(x)] = shared[255 - local_id(x)] * factor + 1;
    sync_group();
  }
  out[0] = shared[256];
}

// It waits in a page to which every wave stores all the time.
kernel void in_busy_page(global volatile float *out, float factor, int rounds) {
  if (global_id(x) == 0) out[0] = factor * 3;
  for (int round = 0; round < rounds; round++) out[1 + global_id(x)] = out[1 + global_id(x)] * factor + 1;
}

// A NaN passes through every round of one wave's loop.
kernel void nan_in_sum(global float *out, float factor, int rounds) {
  float sum = (out[1] - out[2]) / out[3];
  for (int round = 0; round < rounds; round++) sum = sum * factor + 1;
  out[global_id(x)] = sum;
}
