// rocRAND through its host API.
#define __HIP_PLATFORM_AMD__
#include <assert.h>
#include <hip/hip_runtime_api.h>
#include <hip/hip_fp16.h>
#include <rocrand/rocrand.h>
#include <stdio.h>

enum { COUNT = 1024 };

// The first dimension of Sobol's sequence is the Gray code of the index, with its bits reversed.
static unsigned sobol(unsigned index) {
  unsigned gray = index ^ index >> 1, reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (gray >> bit & 1) << (31 - bit);
  return reversed;
}

int main(void) {
  unsigned *device, numbers[COUNT];
  rocrand_generator generator;
  assert(!hipMalloc((void **)&device, sizeof numbers));
  assert(!rocrand_create_generator(&generator, ROCRAND_RNG_QUASI_SOBOL32));
  assert(!rocrand_generate(generator, device, COUNT));
  assert(!hipMemcpy(numbers, device, sizeof numbers, hipMemcpyDeviceToHost));
  for (unsigned index = 0; index < COUNT; index++) assert(numbers[index] == sobol(index));
  puts("ok");
}
