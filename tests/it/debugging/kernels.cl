#include "work_item.h"

kernel void scale(global int *out, int factor) {
  int i = global_id(x);
  int product = i * factor;
  if (i & 1)
    product = -product;
  out[i] = product;
}

kernel void exchange(global int *out) {
  local int cells[256];
  int i = local_id(x);
  cells[i] = i + 1000 * group_id(x);
  sync_group();
  out[global_id(x)] = cells[group_size(x) - 1 - i];
}

kernel void stray(global int *out) {
  int i = global_id(x);
  out[i == 67 || i == 68 ? 1 << 28 : i] = i;
}

kernel void illegal(global int *out) {
  __asm__ volatile(".long 0xbfff1234");
}

volatile global int enough;
kernel void count(volatile global uint *counter) {
  while (!enough)
    counter[0]++;
}

kernel void queue(global int *out) {
  int i = global_id(x);
  int place = __atomic_fetch_add(out, 1, __ATOMIC_RELAXED);
  out[1 + place] = i;
}

kernel void give_up(global int *out) {
  __builtin_debugtrap();
  __builtin_trap();
}

kernel void halve(global float *out) {
  float x = global_id(x) / 2.0f;
  bool big = x > 50;
  out[global_id(x)] = big ? 0 : x;
}
