// Recursion, which OpenCL forbids, and dynamic shared memory.
#include "work_item.h"

__device__ __attribute__((noinline)) int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__global__ void recurse(int *out) { out[global_id(x)] = fibonacci(local_id(x) % 8); }

__device__ __attribute__((noinline)) int descend(volatile int *out) { return *out ? 0 : descend(out) + *out; }

__global__ void overflow(int *out) { out[1] = descend(out); }

__global__ void reverse(int *out) {
  extern __shared__ int tile[];
  tile[local_id(x)] = local_id(x);
  sync_group();
  out[local_id(x)] = tile[group_size(x) - 1 - local_id(x)];
}
