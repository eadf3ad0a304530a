#include "work_item.h"

kernel void fma_loop(global float *out, float scale, int rounds) {
  float x[4];
  for (int n = 0; n < 4; n++) x[n] = global_id(x) + n;
#pragma unroll 4
  for (int round = 0; round < rounds; round++)
    for (int n = 0; n < 4; n++) x[n] = __builtin_fmaf(x[n], scale, 0.5f);
  out[global_id(x)] = x[0] + x[1] + x[2] + x[3];
}

kernel void matmul(global float *c, global const float *a, global const float *b, int size) {
  local float left[16][16], right[16][16];
  int x = local_id(x), y = local_id(y), row = global_id(y), column = global_id(x);
  float sum = 0;
  for (int start = 0; start < size; start += 16) {
    left[y][x] = a[row * size + start + x];
    right[y][x] = b[(start + y) * size + column];
    sync_group();
    for (int k = 0; k < 16; k++) sum = __builtin_fmaf(left[y][k], right[k][x], sum);
    sync_group();
  }
  c[row * size + column] = sum;
}

kernel void fill(global uchar *out) { out[global_id(x)] = global_id(x); }

// Every workgroup updates every bin.
kernel void histogram(global uint *bins) {
  for (uint round = 0; round < 8; round++) __atomic_fetch_add(&bins[(global_id(x) * 2654435761u + round) >> 24], 1, __ATOMIC_RELAXED);
}
