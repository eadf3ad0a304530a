// Calls that are hard to unwind: recursive, divergent, realigned, and with registers to save.
#include "work_item.h"

#define FUNCTION __device__ __attribute__((noinline))

typedef struct {
  int words[20];
} Big;

// It saves v40 to v42 for the lanes that enter it, where its callers keep their return addresses.
FUNCTION float greedy(int seed) {
  __asm__ volatile("v_mov_b32 v40, 7\n v_mov_b32 v41, 7\n v_mov_b32 v42, 7\n s_mov_b32 s36, 7"
                   ::: "v40", "v41", "v42", "s36");
  return seed * 0.25f; // @greedy
}

FUNCTION Big aligned(int seed) {
  volatile int pad[4] __attribute__((aligned(128)));
  Big made;
  pad[seed & 3] = seed;
  made.words[seed & 15] = pad[seed & 3] + greedy(seed);
  return made;
}

FUNCTION int descend(int depth, int kept) {
  if (depth == 0)
    return aligned(kept).words[kept & 15];
  int below = descend(depth - 1, kept + 1);
  return below * kept + depth;
} // @rejoined

extern "C" __global__ void calls(int *out, int n) {
  int l = local_id(x);
  int triple = l * 3;
  if (l != 1)
    out[l] = descend(n, l) + triple;
  out[64 + l] = greedy(l) + triple;
}
