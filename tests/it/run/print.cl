// The compiler turns printf into stores to memory from __printf_alloc, which a device library would define.
#include "work_item.h"

enum { PRINTF_BUFFER = 9 }; // Its place among the hidden arguments of code object version 5.

__attribute__((used)) global char *__printf_alloc(uint bytes) {
  global uint *header = (global uint *)((constant ulong *)__builtin_amdgcn_implicitarg_ptr())[PRINTF_BUFFER];
  uint start = __atomic_fetch_add(header, bytes, __ATOMIC_RELAXED);
  return start + bytes > header[1] ? 0 : (global char *)(header + 2) + start;
}

kernel void greet(float half_of) {
  printf("%s %d: %.2f %v2hld\n", "row", (int)local_id(x) - 1, half_of / 2, (int2)(3, -4));
}

// Each line takes 132 bytes of the buffer.
kernel void flood(void) { printf("%v16hlu%v16hlu\n", (uint16)global_id(x), (uint16)0); }
