// work long ROUNDS | launches COUNT | allocate GIB | noise MIB | sleep SECONDS
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

extern "C" __global__ void iterate(float *values, int rounds) {
  float *own = &values[blockIdx.x * blockDim.x + threadIdx.x];
  for (int round = 0; round < rounds; round++) *(volatile float *)own = *(volatile float *)own * 0.75f + 1;
}

extern "C" __global__ void increment(int *value) { ++*value; }

int main(int, char **arguments) {
  std::string job = arguments[1];
  int amount = atoi(arguments[2]), *memory, result;
  if (hipMalloc(&memory, job == "allocate" ? (size_t(amount) << 30) + 4 : 1 << 20)) return 1;
  if (job == "noise" && hipHostMalloc(&memory, size_t(amount) << 20)) return 1;
  for (size_t at = 1; job == "noise" && at < size_t(amount) << 18; at++) memory[at] = memory[at - 1] * 1664525u + 1013904223;
  hipMemset(memory, 0, 4);
  increment<<<1, 1>>>(memory);
  hipDeviceSynchronize();
  auto start = std::chrono::steady_clock::now();
  if (job == "long") iterate<<<16, 256>>>((float *)memory + 64, amount);
  for (int launch = 0; job == "launches" && launch < amount; launch++) increment<<<1, 1>>>(memory);
  if (job == "sleep") puts("asleep"), fflush(stdout), sleep(amount);
  hipMemcpy(&result, memory, 4, hipMemcpyDeviceToHost);
  printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return result != 1 + (job == "launches" ? amount : 0);
}
