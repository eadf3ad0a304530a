#include "work_item.h"

__attribute__((noinline)) int next(int n) { return n & 1 ? 3 * n + 1 : n / 2; }

__attribute__((noinline)) void finish(global int *out, int value) { *out = value; }

// A call, a loop whose length differs by lane, LDS and a barrier.
kernel void walk(global int *out, int rounds) {
  local int cells[128];
  int n = local_id(x) + 1;
  for (int round = 0; round < rounds + (local_id(x) & 1); round++)
    n = next(n);
  cells[local_id(x)] = n;
  sync_group();
  finish(out + global_id(x), cells[127 - local_id(x)]);
}
