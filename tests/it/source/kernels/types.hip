// C++ types, and LDS variables in every place that they can be declared.
#include "work_item.h"

enum Color { RED, GREEN, BLUE };

struct Cursor {
  int *at;
  short steps;
  __device__ __attribute__((noinline)) int advance(const int &by) {
    steps += by;
    return at[steps]; // @advance
  }
};

__device__ int launches = 7;
__shared__ short everywhere[5];

extern "C" __global__ void types(int *out, int n) {
  __shared__ int grid[4][8];
  int l = local_id(x);
  int negative = -l;
  unsigned char small = 250 + l;
  bool odd = l & 1;
  double third = l / 3.0;
  float tenth = l * 0.1f;
  Color color = Color(l % 3);
  grid[l / 8][l % 8] = 10 * l;
  everywhere[l % 5] = l % 5 + launches;
  sync_group();
  Cursor cursor = {&grid[0][0], short(n - 2)};
  out[l] = cursor.advance(l) + negative; // @ready
}

// Each variable is filled with a number of its own.
template <typename T, int N> __device__ inline __attribute__((always_inline)) void fill(T (&array)[N], int value) {
  for (int i = 0; i < N; i++)
    ((volatile T *)array)[i] = value;
}

__device__ __attribute__((noinline)) void helper(int *out) {
  __shared__ int common[6];
  fill(common, 1);
  *out = 1; // @helper
}

extern "C" __global__ void first(int *out, int n) {
  __shared__ char bytes[19];
  __shared__ long wide[2];
  __shared__ int unused[100];
  __shared__ short b[3], a[3];
  fill(bytes, 2), fill(wide, 3), fill(a, 4), fill(b, 5), fill(everywhere, 6);
  helper(out);
}

extern "C" __global__ void second(int *out, int n) {
  __shared__ int large[40];
  fill(large, 7), fill(everywhere, 8);
  helper(out);
}
