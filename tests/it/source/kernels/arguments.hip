// Ways to change a kernel's argument that leave no instruction of their own, and ways to only read one.
#include "work_item.h"

#define BUMP(x) ((x) += 1)
#define SKIP (hidden += 2)

struct Params { int scale, bias, *cells; };

__device__ static int twice(int value) { return 2 * value; }
__device__ static void grow(int &value) { value += 3; }

extern "C" __global__ void arguments(int *out, int kept, Params params, const int fixed,
                                     int *moved, int *walked, int *looped, int *hidden, int *punned,
                                     int scaled, int grown, int bumped, int aliased, int pointed, Params edited) {
  int t = local_id(x);

  /* kept = 0; */
  out[t] = t; // @first
  moved += 4;
  *walked++ = t;
  scaled *= 2;
  grow(grown);
  BUMP(bumped);
  SKIP;
  reinterpret_cast<char *&>(punned) += 8;
  int &alias = aliased;
  alias -= 1;
  *(int *)&pointed = 7;
  edited.bias++;

  for (int i = 0; i < kept; i++) {
    looped[t] = i; // @loop
    looped += 8;
  }
  if (params.scale > (kept) && ((t + 1) & kept))
    params.cells[t] = twice(kept) + (int)kept;
  moved[t] = walked[t] + hidden[t] + punned[t] + t + scaled + grown + bumped + aliased + pointed + edited.bias;
  *out = fixed; // @last
}
