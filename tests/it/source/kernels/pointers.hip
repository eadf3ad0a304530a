// Pointers to private memory and LDS that are reached through other pointers.
#include "work_item.h"

struct Span { int *mine, *shared; };
struct Lookalike { int low, high; };

__device__ void touch(Span &span, Span **again, Lookalike *numbers, int t) {
  int other = -1;
  *span.mine += 1; // @touch
  span.shared[t] += other;
}

extern "C" __global__ void pointers(int *out, int n) {
  __shared__ int tile[8];
  int t = local_id(x), mine = 100 + t;
  tile[t] = 10 * group_id(x);
  Span span = {&mine, tile}, *first = &span;
  alignas(8) Lookalike numbers = {16, 0x20000};
  touch(span, &first, &numbers, t);
  out[t] = mine;
}
