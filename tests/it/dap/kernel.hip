#include "work_item.h"

struct Pair {
  int low;
  union {
    int high;
    float real;
  };
};

__device__ int twice(int value) {
  return 2 * value;
}

extern "C" __global__ void fill(int *out) {
  int i = global_id(x);
  int eighth = i / 8;
  Pair pair = {i, {twice(i)}};
  if (i % 32 < 24)
    out[i] = pair.high + eighth;
}

extern "C" __global__ void endless(volatile int *out) {
  for (;;)
    *out += 1;
}
