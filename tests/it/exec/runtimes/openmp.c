// LLVM's OpenMP offload, which drives ROCr itself.
#include <assert.h>
#include <omp.h>
#include <stdio.h>

int main(void) {
  int squares[300], sum = 0, on_host = 1;
#pragma omp target teams distribute parallel for map(from : squares) map(tofrom : on_host) reduction(+ : sum)
  for (int i = 0; i < 300; i++) {
    sum += squares[i] = i * i;
    if (i == 0) on_host = omp_is_initial_device();
  }
  assert(!on_host && squares[299] == 299 * 299 && sum == 299 * 300 * 599 / 6);
  puts("ok");
}
