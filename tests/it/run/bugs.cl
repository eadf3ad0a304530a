// One bug to a kernel. A comment marks each line that a report must name.
#include "work_item.h"

kernel void wild(global int *out) {
  out[local_id(x) < 5 ? 0 : 1000000] = 1; // wild
}

constant int table[] = {1, 2};

kernel void constant_store(global int *out) {
  *(global volatile int *)(ulong)table = 1; // constant_store
}

kernel void illegal(global int *out) {
  __asm volatile(".long 0xbfffffff"); // illegal
}

kernel void aborts(global int *out) {
  __builtin_debugtrap();
  __builtin_trap(); // aborts
}

kernel void spin(global volatile int *out) {
  while (local_id(x) == 0 && !out[2]) {} // spin
  sync_group();
  out[local_id(x)] = 1;
}

kernel void spin_together(global volatile int *out) {
  while (!out[2]) sync_group();
}

kernel void one_byte_past(global char *out) {
  out[local_id(x) == 3 ? 1022 : 0] = 1; // one_byte_past
}

kernel void before(global int *out) {
  out[local_id(x)] = out[(int)local_id(x) - 1]; // before
}

kernel void past_lds(global int *out) {
  volatile local int tile[127];
  tile[local_id(x)] = 1; // past_lds
}

kernel void past_scratch(global int *out) {
  volatile int own[4];
  own[out[0] + (local_id(x) == 9 ? 100 : 0)] = 1; // past_scratch
}

kernel void read_overtakes(global int *out) {
  local int tile[128];
  tile[local_id(x)] = out[local_id(x)];       // read_overtakes, the write
  out[local_id(x)] = tile[127 - local_id(x)]; // read_overtakes, the read
}

kernel void write_overtakes(global int *out) {
  volatile local char tile[128];
  tile[local_id(x)] = 1;
  sync_group();
  out[local_id(x)] = tile[127 - local_id(x)]; // write_overtakes
  tile[local_id(x)] = 2;                      // write_overtakes
}

kernel void half_atomic(global int *out) {
  local int count;
  if (local_id(x) == 0) count = 0;
  sync_group();
  __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
  out[local_id(x)] = count;
}

kernel void unwritten(global int *out) {
  local int tile[129];
  tile[local_id(x)] = out[local_id(x)];
  sync_group();
  out[local_id(x)] = tile[local_id(x) + 1]; // unwritten
}

kernel void half_written(global int *out) {
  local int pair[2] __attribute__((aligned(8)));
  pair[out[0]] = 1;
  sync_group();
  out[1] = *(volatile local long *)pair >> (out[2] + 32);
}

__attribute__((noinline, convergent)) void meet(void) { sync_group(); }

kernel void two_barriers(global volatile int *out) {
  if (local_id(x) < 64) {
    out[0] = 1;
    sync_group(); // two_barriers, one
    out[1] = 1;
  } else {
    sync_group(); // two_barriers, the other
    out[2] = 2;
  }
}

kernel void two_calls(global volatile int *out) {
  if (local_id(x) < 64) {
    out[0] = 1;
    meet(); // two_calls, one
    out[1] = 1;
  } else {
    meet(); // two_calls, the other
    out[2] = 2;
  }
}

kernel void makes_nan(global float *out) {
  float huge = out[local_id(x)] + (local_id(x) == 7 ? __builtin_inff() : 1);
  out[local_id(x)] = huge * out[200]; // makes_nan
}
