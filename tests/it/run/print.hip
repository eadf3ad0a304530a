// For -mprintf-kind=buffered. A device library would define __printf_alloc.
#include "work_item.h"

enum { PRINTF_BUFFER = 9 }; // Its place among the hidden arguments of code object version 5.
typedef __attribute__((address_space(1))) char global_char;
typedef __attribute__((address_space(4))) unsigned long constant_ulong;

extern "C" __device__ int printf(const char *, ...);

extern "C" __device__ __attribute__((used)) global_char *__printf_alloc(unsigned bytes) {
  unsigned *header = (unsigned *)((constant_ulong *)__builtin_amdgcn_implicitarg_ptr())[PRINTF_BUFFER];
  return (global_char *)((char *)(header + 2) + __atomic_fetch_add(header, bytes, __ATOMIC_RELAXED));
}

__global__ void greet(int n, float x) {
  printf("%d: %u, %lld %hhd|%s|%s|%-9s|%c %.2f%%\\n\n", n, n, n * (1ll << 40), n, "", "8 letter", "four", 'c', x);
  printf("%*d|%.*f|%*s|\n", 4, n, 1, x, n, n < 0 ? "less" : "more");
  printf(n < 0 ? "chosen %d\n" : "other %d\n", n);
}

__global__ void hello(int *out) { printf("hello\n"); }
