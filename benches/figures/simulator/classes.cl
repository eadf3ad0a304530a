// One loop for each class of instructions. Built for the host, `main` runs the named one for every work-item in turn.
#ifdef __AMDGCN__
#include "work_item.h"
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define CLASS(name) kernel void name(global uint *table, int rounds) { uint id = global_id(x);
#else
typedef unsigned uint;
#define CLASS(name) void name(uint *table, int rounds, uint id) {
#endif
#define ROUNDS for (int round = 0; round < rounds; round++)
#define WORDS (1 << 22)
#define SHUFFLE(x) (x ^= x << 13, x ^= x >> 17, x ^= x << 5)

CLASS(integers) uint x = id + 1; ROUNDS SHUFFLE(x); table[id] = x; }
CLASS(division) float x = id + 2; ROUNDS x = (x + id / x) / 2 + 1; table[id] = x; }
CLASS(divergence)
  uint x = id + 1, steps = 0;
  ROUNDS for (uint a = SHUFFLE(x) % 64 + 1, b = x >> 26 | 1; a != b; steps++) a > b ? (a -= b) : (b -= a);
  table[id] = steps;
}
CLASS(gathers) uint x = id + 1, sum = 0; ROUNDS sum += table[SHUFFLE(x) % WORDS]; table[id] = sum; }
CLASS(atomics) uint x = id + 1; ROUNDS __atomic_fetch_add(table + SHUFFLE(x) % 512, id, __ATOMIC_RELAXED); }
CLASS(arrays)
  uint x = id + 1, counts[96] = {};
  ROUNDS counts[SHUFFLE(x) % 96] += round;
  table[id] = counts[id % 96];
}

#ifdef __AMDGCN__
// Each of these does four multiply-adds a round in each lane, or as many as that in a matrix product.
#define CHAIN(name, T) CLASS(name) \
  T a = id % 7, b = a + 1, c = a + 2, d = a + 3; \
  ROUNDS a = a * (T)0.5 + b, b = b * (T)0.5 + c, c = c * (T)0.5 + d, d = d * (T)0.5 + (T)1; \
  table[id] = a + b + c + d; }
CHAIN(singles, float)
CHAIN(halves, half)
CHAIN(brains, __bf16)
CLASS(conversions)
  float a = id, b = a + 1;
  ROUNDS a = (int)(b * 0.5f), b = (half)a;
  table[id] = a + b;
}
CLASS(matrices)
  half16 a = (half)(id % 3);
  float8 c = 0;
  for (int round = 0; round < rounds; round += 32) c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, a, c);
  table[id] = c.s0;
}
#else
#include <stdlib.h>
#include <string.h>

int main(int, char **words) {
  uint *table = memset(malloc(4 * WORDS), 1, 4 * WORDS);
  int items = atoi(words[2]), rounds = atoi(words[3]);
#define RUN(name) if (!strcmp(words[1], #name)) for (int id = 0; id < items; id++) name(table, rounds, id);
  RUN(integers) RUN(division) RUN(divergence) RUN(gathers) RUN(atomics) RUN(arrays)
  return !((volatile uint *)table)[WORDS - 1];
}
#endif
