// What stock debuggers misread without help.
#include "work_item.h"

enum class Near { One, Other };
enum class Far { Other, One };

__device__ int primes[4] = {2, 3, 5, 7};

// Its divergent branch makes it save a VGPR, for which it inverts EXEC.
__device__ __attribute__((noinline)) int choose(int &seed) {
  if (seed & 1) // @choose
    return seed * 3;
  return seed + 100;
}

extern "C" __global__ void awkward(int *out, int n) {
  int l = local_id(x);
  __bf16 halved = l * 0.5f;
  Far far = l == 11 ? Far::One : Far::Other;
  int result = primes[l & 3]; // @ready
  if (l % 3 == 0) {
    result = choose(l);
    result++; // @after
  }
  auto plus_lane = [&](int value) {
    return value + l; // @lambda
  };
  out[l] = plus_lane(result);
}
