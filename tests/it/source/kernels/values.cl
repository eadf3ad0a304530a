// Variables that optimizers move, fold, split and merge. Every one is initialized where it is declared.
#include "work_item.h"

#ifdef __HIP__
#define KERNEL extern "C" __global__
#define FUNCTION __device__ static
#define GLOBAL
#else
#define KERNEL kernel
#define FUNCTION static
#define GLOBAL global
#endif

typedef struct {
  int low;
  float high;
} Pair;

FUNCTION int mix(int a, int b) {
  int product = a * b;
  a += 3;
  int folded = product ^ a;
  return folded + b;
}

FUNCTION __attribute__((noinline)) int collatz(int start, int limit) {
  int steps = 0;
  int value = start;
  while (value > 1 && steps < limit) {
    if (value & 1)
      value = 3 * value + 1;
    else
      value = value / 2;
    steps++;
  }
  return steps * 100 + value;
}

FUNCTION __attribute__((noinline)) long widen(long wide, int shift) {
  long moved = wide << shift;
  long sum = moved + wide;
  wide = sum * 3;
  return wide ^ moved;
}

KERNEL void straight(GLOBAL int *out, int n) {
  int t = local_id(x);
  int a = t * 7 + n;
  int b = a ^ 5;
  out[t] = b;
  a = a + b;
  float f = a * 0.5f;
  out[32 + t] = a;
  n = n * 3;
  b = 11;
  f = f + n;
  out[64 + t] = f;
  long wide = (long)t << 33;
  unsigned long index = t + 96;
  wide += a;
  out[index] = wide >> 20;
  short narrow = -t;
  unsigned char byte = 250 + t;
  double third = f / 3;
  out[128 + t] = narrow + byte + third;
  Pair pair = {a, f};
  pair.low += out[t];
  out[160 + t] = pair.low * pair.high;
  b = mix(a, n);
  long result = widen(wide, t & 3);
  out[192 + t] = b + mix(t, b) + result;
}

KERNEL void branches(GLOBAL int *out, int n) {
  int t = local_id(x);
  int x = 1;
  int y = t * 3;
  bool odd = t & 1;
  if (odd) {
    x = 2;
    out[t] = y;
  } else {
    y += n;
    out[32 + t] = y + x;
  }
  out[64 + t] = y;
  int flag = 0;
  if (t > 3) {
    flag = n;
    out[96 + t] = t;
  }
  out[128 + t] = y + 1;
  int chosen = 5;
  if (n > 1) {
    chosen = out[t] + 9;
    out[160 + t] = chosen;
  }
  switch (t & 3) {
  case 1:
    y = y * y;
    break;
  case 2:
    y = collatz(t + 1, 4);
    break;
  }
  if (t == 2)
    return;
  out[192 + t] = y + chosen;
}

KERNEL void loops(GLOBAL int *out, int n) {
  unsigned t = local_id(x);
  for (int j = 0; j < n; j++)
    out[64 + t * 4 + j] = t + 1;
  int sum = 0;
  for (int i = 0; i <= n; i++) {
    int term = out[64 + t + i] + i;
    sum += term;
    out[t] = sum;
  }
  int last = 0;
  int k = 0;
  for (; k < (int)(t & 3); k++) {
    out[32 + t] += k;
    last = k * 2;
  }
  out[t] += sum;
  GLOBAL int *cursor = out + t;
  for (int u = 0; u < 3; u++) {
    *cursor += u + sum;
    cursor += 32;
    sum *= 2;
  }
  int total = 1;
  for (int row = 0; row < n; row++) {
    for (int column = 0; column < n; column++) {
      total = total * 3 + row;
      out[200 + column] = n;
    }
    total ^= t;
  }
  int left = n;
  do {
    out[t] += total;
    left--;
    total += left;
  } while (left > 0);
  out[t] += total + collatz(t, 3);
}

FUNCTION int clamped(int v, int lo, int hi) {
  if (v < lo)
    v = lo;
  if (v > hi)
    v = hi;
  return v;
}
KERNEL void selects(GLOBAL int *out, int n) {
  int t = local_id(x);
  int a = t + 3;
  int b = t * 5;
  int tmp = a;
  a = b;
  b = tmp;
  out[t] = a - b;
  int best = -1;
  int where = 0;
  for (int i = t; i < 12; i += n) {
    int v = (i * 7) % 5 + out[40 + i];
    if (v > best) {
      best = v;
      where = i;
    }
    if (v == 4)
      break;
    out[64 + t] = best;
  }
  out[96 + t] = where;
  float acc = 1;
  for (int s = 4; s > 0; s >>= 1) {
    acc = acc * 0.5f + s;
    out[128 + t] = acc;
  }
  int c = clamped(a, 12, 30);
  out[160 + t] = c;
  c = c > b ? c : b;
  out[192 + t] = c + best;
  a++;
  out[224 + t] = a;
}
