// Every kind of variable and call. The tests find lines by their trailing tags.
#include "work_item.h"

#ifdef __HIP__
#define KERNEL extern "C" __global__
#define FUNCTION __device__ static
#define GLOBAL
#define LOCAL
#define PRIVATE
#define GROUP_ARRAY __shared__
#else
#define KERNEL kernel
#define FUNCTION static
#define GLOBAL global
#define LOCAL local
#define PRIVATE private
#define GROUP_ARRAY local
#endif

typedef struct {
  int id;
  float weight;
  long big;
} Item;

FUNCTION __attribute__((noinline)) int leaf(int a, PRIVATE int *slot) {
  int doubled = a * 2;
  *slot += doubled; // @leaf
  return doubled + 1;
}

FUNCTION __attribute__((noinline)) int middle(int b, const int *anywhere) {
  int mine = b + *anywhere;
  int got = leaf(b + 1, &mine); // @middle
  return got + mine;
}

FUNCTION inline __attribute__((always_inline)) int inlined(int c, const int *anywhere) {
  int shifted = c + 100;
  return middle(shifted, anywhere); // @inlined
}

KERNEL void tour(GLOBAL int *out, int n) { // @head
  GROUP_ARRAY int tile[128];
  GROUP_ARRAY float halves[128];
  int l = local_id(x); // @first
  int i = group_id(x) * 128 + l;
  Item item = {i, i * 0.5f, (long)i << 33};
  int table[4] = {i, i + 1, i + 2, i + 3};
  tile[l] = i * 3; // @store
  halves[l] = item.weight;
  sync_group();
  LOCAL int *shared = &tile[l];
  PRIVATE int *own = &table[n & 3]; // @own
  GLOBAL int *mine = out + i;
  int result = inlined(i, shared); // @call
  if (i & 1) { // @branch
    result += *own; // @odd
  } else {
    result -= (int)halves[127 - l]; // @even
  }
  *mine = result + item.id; // @join
} // @last
