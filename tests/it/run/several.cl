// Three bugs of different kinds in one kernel, two of them in inlined functions.
#include "work_item.h"

static void put(local int *place, int value) {
  *place = value; // put
}

static int get(local int *place) {
  return *place; // get
}

kernel void several(global volatile int *out) {
  local int tile[128];
  put(&tile[local_id(x)], local_id(x) + 1); // call of put
  int other = get(&tile[local_id(x) ^ 64]); // call of get
#pragma unroll
  for (int round = 0; round < 4; round++) out[128 * round + 256 + local_id(x)] = other; // overrun
  if (local_id(x) >= 64) return;
  sync_group(); // skipped
  out[local_id(x)] = 1;
}

kernel void sound(global int *out) {
  out[local_id(x)] = 1;
}
