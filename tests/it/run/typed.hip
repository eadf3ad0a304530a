// Kernels whose parameters' types are known in different ways, and what HIP and Triton ask of a launch.
#include "work_item.h"

template <class T, unsigned FACTOR> __global__ void scale(T *data, T offset) {
  data[local_id(x)] = data[local_id(x)] * FACTOR + offset;
}
template __global__ void scale<float, 2>(float *, float);
template __global__ void scale<short, 3>(short *, short);

// Only its debug information names the type.
typedef double real;
extern "C" __global__ void plain(const real *__restrict__ in) {}

// As Triton's kernels do, it takes two scratch pointers last, and needs all of its waves and its dynamic LDS.
extern "C" __global__ void mirror(int *out, int *global_scratch, int *profile_scratch) {
  extern __shared__ int tile[];
  tile[local_id(x)] = local_id(x);
  global_scratch[group_id(x) * 1024 + local_id(x)] = profile_scratch ? 0 : 1000;
  sync_group();
  out[local_id(x)] = tile[127 - local_id(x)] + global_scratch[group_id(x) * 1024];
}

extern "C" __global__ void both(int *out) {
  __shared__ volatile int fixed[512];
  extern __shared__ volatile int dynamic[];
  fixed[local_id(x)] = 1;
  dynamic[0] = 2;
  *out = fixed[0] + dynamic[0];
}
