// Runs a test's body on the host: host WAVE_SIZE INPUTS ANSWERS.
// Writes the inputs, and for each value its source line, its tolerance, and what each work-item reported.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

BODY;

enum { MOST_VALUES = 4096 };
static struct { u64 line, tolerance, values[ITEMS]; } answers[MOST_VALUES];
static u32 reported[ITEMS];
static Input inputs[ITEMS];
static pthread_barrier_t barrier;
u32 wave_size;

void sync_group(void) { pthread_barrier_wait(&barrier); }

void report(Test *t, int line, u64 value, u64 tolerance) {
  u32 at = reported[t->id]++;
  if (at == MOST_VALUES) abort();
  answers[at].values[t->id] = value;
  if (t->id == 0) answers[at].line = line, answers[at].tolerance = tolerance;
}

static u64 next(void) {
  static u64 state = 1;
  state = state * 6364136223846793005ul + 1442695040888963407ul;
  u64 mixed = (state ^ state >> 31) * 0x9e3779b97f4a7c15ul;
  return mixed ^ mixed >> 29;
}

static u64 integer(void) {
  u64 power = 1ul << next() % 64;
  u64 choices[] = {next(), next(), next(), next() % power, -(next() % power), power, power - 1, next() % 5 - 2};
  return choices[next() % 8];
}

// Any exponent, or one near an end of the range, or near 1. NaNs are quiet.
static u64 floating(int bits, int fraction_bits) {
  u64 top = (1ul << (bits - 1 - fraction_bits)) - 1, all = (1ul << fraction_bits) - 1;
  u64 exponents[] = {0, 1 + next() % 3, top - next() % 4, next() % top, next() % top, top / 2 + next() % 3,
                     top / 2 - 6 + next() % 16, top / 2 - 6 + next() % 16};
  u64 fractions[] = {0, all, all + 1 >> 1, next() >> next() % 64, next(), next(), next(), next()};
  u64 exponent = exponents[next() % 8], fraction = fractions[next() % 8] & all;
  if (exponent == top) fraction = next() % 2 ? 0 : fraction | all + 1 >> 1;
  return (next() & 1) << (bits - 1) | exponent << fraction_bits | fraction;
}

static void *run(void *t) { return body(t), NULL; }

static void save(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) abort();
}

int main(int count, char **arguments) {
  static u8 memory[65536] __attribute__((aligned(16))), lds[LDS_BYTES] __attribute__((aligned(16)));
  if (count != 4) return 2;
  wave_size = atoi(arguments[1]);
  for (Input *in = inputs; in < inputs + ITEMS; in++)
    for (int n = 0; n < 4; n++) {
      in->u[n] = integer();
      in->d[n] = u64_as_f64(floating(64, 52));
      in->f[n] = u32_as_f32(floating(32, 23));
      in->h[n] = u16_as_f16(floating(16, 10));
      in->small[n % 2] = (i32)next() * 0x1p-28f;
    }
  pthread_barrier_init(&barrier, NULL, BLOCK);
  for (u32 group = 0; group < GROUPS; group++) {
    pthread_t threads[BLOCK];
    Test tests[BLOCK];
    for (u32 item = 0; item < BLOCK; item++) {
      tests[item] = (Test){NULL, inputs, memory, lds, group, item, group * BLOCK + item};
      if (pthread_create(&threads[item], NULL, run, &tests[item])) abort();
    }
    for (u32 item = 0; item < BLOCK; item++) pthread_join(threads[item], NULL);
  }
  for (u32 id = 0; id < ITEMS; id++)
    if (reported[id] != reported[0]) abort();
  save(arguments[2], inputs, sizeof inputs);
  save(arguments[3], answers, reported[0] * sizeof *answers);
}
