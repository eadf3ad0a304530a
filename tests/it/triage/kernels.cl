#include "work_item.h"

kernel void overrun(global int *out) {
  out[local_id(x) < 62 ? local_id(x) : local_id(x) << 24] = 1; // overrun
}

// The first wave waits for a flag that the others set only after the barrier.
kernel void standoff(volatile global int *flag) {
  if (local_id(x) == 0)
    while (*flag == 0) {}
  sync_group();
  *flag = 1;
}

kernel void spin(volatile global int *flag) {
  while (*flag == 0) {}
}

kernel void gather(global int *out) {
  out[local_id(x)] = out[local_id(x) * 64];
}

kernel void insist(global int *out) {
  if (local_id(x) >= 60)
    __builtin_trap();
  out[local_id(x)] = 1;
}

kernel void second_load(volatile global int *out) {
  int near = out[local_id(x)], far = out[local_id(x) + (1 << 28)];
  out[local_id(x)] = near + far;
}
