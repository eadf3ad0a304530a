// Variables outside frames, and lines whose code the compiler moves.
#include "work_item.h"

struct Span { int *cells; };
struct Scale { int times, plus; };
__device__ int counter = 7;

__device__ inline __attribute__((always_inline)) int neighbour(int t) {
  __shared__ int ring[16];
  ring[t & 15] = t & 15;
  sync_group();
  return ring[(t + 1) & 15]; // @ring
}

__device__ void wait_for_all() { sync_group(); }

extern "C" __global__ void places(int *out, int n) {
  __shared__ int tile[128];
  extern __shared__ int dynamic[];
  int t = local_id(x) + 8 * local_id(y);
  int mine = 1000 + t;
  Span span = {&mine};
  tile[t] = 100 + t;
  dynamic[t] = -t;
  wait_for_all();
  out[t] = tile[127 - t] + dynamic[n]; // @after
  counter = 42;
  out[t] += neighbour(t) + *span.cells;
}

__device__ inline __attribute__((always_inline)) void require(bool holds) {
  if (!holds)
    __builtin_verbose_trap("check", "too few"); // @trap
}

extern "C" __global__ void fails(int *out, int n) {
  require(n > 2); // @require
  out[0] = n;
}
