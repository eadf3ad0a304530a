// Divergence, calls, the stack, and registers that are indexed or spilled.
#include "harness.h"

typedef struct { u8 tag; u16 parts[5]; f64 weight; } Record;
CONSTANT u16 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
VECTOR(u32, 16);

CALLED Record changed(Record record, u32 at) {
  record.parts[at % 5] += record.tag;
  record.weight *= 2;
  return record;
}

CALLED void sort(u32 *values, u32 count) {
  for (u32 at = 1; at < count; at++)
    for (u32 to = at; to > 0 && values[to - 1] > values[to]; to--) {
      u32 moved = values[to];
      values[to] = values[to - 1];
      values[to - 1] = moved;
    }
}

// OpenCL has neither recursion nor function pointers.
#ifdef __OPENCL_C_VERSION__
CALLED u32 fibonacci(u32 n) { return 0x8532110 >> 4 * n & 15; }
#else
CALLED u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
CALLED u32 doubled(u32 value) { return 2 * value; }
CALLED u32 squared(u32 value) { return value * value; }
#endif

BODY {
  u32 a = own.u[0], b = own.u[1], steps = 0;
  for (u32 n = a % 97 + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) {
    if (n % 7 == 0) continue;
    if (++steps > b % 64) break;
  }
  put(steps);
  switch (a % 7) {
    case 0: steps += 5;
    case 1: steps *= b; break;
    case 4: if (b & 1) steps = primes[b >> 1 & 7]; break;
    default: steps = fibonacci(b % 7);
  }
  put(steps);

  Record record = {(u8)a, {1, 2, 3, 4, (u16)b}, own.small[0]};
  record = changed(changed(record, a), b);
  put(record.parts[b / 5 % 5]);
  put_d(record.weight);

  u32 values[12];
  u8 bytes[23];
  for (u32 n = 0; n < 12; n++) values[n] = a * (n + b) ^ b >> n;
  for (u32 n = 0; n < 23; n++) bytes[n] = values[n / 2] >> n;
  sort(values, 4 + a % 9);
  put(values[b % 12]);
  u64 unaligned;
  __builtin_memcpy(&unaligned, bytes + a % 15, 8);
  put(unaligned);

  u32x16 registers;
  for (u32 n = 0; n < 16; n++) registers[n] = a + n * b;
  registers[common(0).u[0] % 16] = 77;
  registers[b % 16] ^= a;
  put(registers[common(1).u[0] % 16]);
  put(registers[a % 16]);

  // More live values than a workgroup of this size may have registers.
  u32 live[150], total = 0;
#pragma unroll
  for (u32 n = 0; n < 150; n++) live[n] = ((GLOBAL const volatile u32 *)t->inputs)[t->id + 3 * n];
#pragma unroll
  for (u32 n = 150; n-- > 0;) total = total * 3 + live[n];
  put(total);

#ifndef __OPENCL_C_VERSION__
  u32 (*volatile chosen)(u32) = a & 1 ? doubled : squared;
  put(chosen(b));
#else
  put(a & 1 ? 2 * b : b * b);
#endif
}
