// A correct kernel with a scalar load, a vector load and an LDS load, for a test to take the waits out of.
#include "work_item.h"

kernel void waits(global int *out) {
  volatile local int tile[64];
  tile[local_id(x)] = out[local_id(x)];
  out[local_id(x)] = tile[local_id(x)] + 1;
}
