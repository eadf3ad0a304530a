#include "work_item.h"

kernel void endless(global uint *out) {
  for (uint x = global_id(x);; x = x * 1664525 + 1013904223)
    if (x == 0xffffffff)
      out[0] = x;
}

kernel void fill(global int *out) {
  int i = global_id(x);
  out[i] = i;
}
