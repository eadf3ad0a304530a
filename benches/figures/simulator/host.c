// The arithmetic of kernels.cl, with lanes innermost: host fma_loop OUT ITEMS ROUNDS, or host matmul OUT SIZE INPUT.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fma_loop(float *out, int items, float scale, int rounds) {
  for (int first = 0; first < items; first += 32) {
    float x[4 * 32];
    for (int at = 0; at < 4 * 32; at++) x[at] = first + at % 32 + at / 32;
    for (int round = 0; round < rounds; round++)
      for (int at = 0; at < 4 * 32; at++) x[at] = fmaf(x[at], scale, 0.5f);
    for (int lane = 0; lane < 32; lane++) out[first + lane] = x[lane] + x[32 + lane] + x[64 + lane] + x[96 + lane];
  }
}

#define EACH_ITEM for (int y = 0; y < 16; y++) for (int x = 0; x < 16; x++)

static void matmul(float *restrict c, const float *a, const float *b, int size) {
  for (int row = 0; row < size; row += 16)
    for (int column = 0; column < size; column += 16) {
      float left[16][16], right[16][16], sum[16][16] = {0};
      for (int start = 0; start < size; start += 16) {
        EACH_ITEM left[y][x] = a[(row + y) * size + start + x], right[y][x] = b[(start + y) * size + column + x];
        for (int k = 0; k < 16; k++)
          for (int y = 0; y < 16; y++)
// Without this gcc unrolls the lanes first, and then fails to vectorise them.
#pragma GCC unroll 1
            for (int x = 0; x < 16; x++) sum[y][x] = fmaf(left[y][k], right[k][x], sum[y][x]);
      }
      EACH_ITEM c[(row + y) * size + column + x] = sum[y][x];
    }
}

int main(int count, char **arguments) {
  if (count != 5) return 2;
  int size = atoi(arguments[3]), is_matmul = !strcmp(arguments[1], "matmul");
  size_t floats = is_matmul ? size * size : size;
  float *out = calloc(floats, 4), *in = calloc(floats, 4);
  if (!is_matmul) fma_loop(out, size, 0.75f, atoi(arguments[4]));
  else if (fread(in, 4, floats, fopen(arguments[4], "rb")) == floats) matmul(out, in, in, size);
  FILE *file = fopen(arguments[2], "wb");
  return fwrite(out, 4, floats, file) != floats || fclose(file);
}
