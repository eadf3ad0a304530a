// Counts how often each byte occurs in a text. It has a bug.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstring>

__global__ void histogram(const char *text, int length, unsigned *counts) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= length) return;
  unsigned byte = text[i];
  atomicAdd(&counts[byte], 1);
}

int main(int argc, char **argv) {
  int length = strlen(argv[1]);
  unsigned *counts, result[256];
  char *text;
  hipMalloc(&counts, sizeof result);
  hipMalloc(&text, length);
  hipMemset(counts, 0, sizeof result);
  hipMemcpy(text, argv[1], length, hipMemcpyHostToDevice);
  histogram<<<(length + 63) / 64, 64>>>(text, length, counts);
  hipMemcpy(result, counts, sizeof result, hipMemcpyDeviceToHost);
  printf("%u spaces\n", result[' ']);
}
