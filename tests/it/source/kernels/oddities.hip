// Variables and structs that are not laid out as they look.
#include "work_item.h"

#define FUNCTION __device__ __attribute__((noinline))

__attribute__((managed)) int level = 9;
__device__ int counter = 5;

struct Tag {};
struct Tagged { Tag tag; int x, y; };
struct Bits { unsigned low : 3, high : 7; int rest; };

FUNCTION Tagged tagged(int x) { return {{}, x, 100}; }
FUNCTION Bits bits(int rest) { return {1, 9, rest}; }

extern "C" __global__ void oddities(int *out, int n) {
  int t = local_id(x);
  out[t] = level + counter; // @read
  level = 10;
  out[t] += tagged(n).y + bits(n).high;
}
