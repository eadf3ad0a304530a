// Correct kernels, each for one part of launching or scheduling.
#include "work_item.h"

// What each work-item is told of the launch, seven words to each.
kernel void shape(global uint *out) {
  constant uint *packet = (constant uint *)__builtin_amdgcn_dispatch_ptr();
  uint width = packet[3], height = packet[4];
  global uint *own = out + 7 * ((global_id(z) * height + global_id(y)) * width + global_id(x));
  own[0] = local_id(x), own[1] = local_id(y), own[2] = local_id(z);
  own[3] = group_id(x), own[4] = group_id(y), own[5] = group_id(z);
  own[6] = packet[5];
}

typedef struct {
  short a;
  int b;
} Pair;

kernel void values(global double *out, char c, int i, ulong u, float f, double d, Pair pair) {
  out[0] = c, out[1] = i, out[2] = u, out[3] = f, out[4] = d, out[5] = pair.a, out[6] = pair.b;
}

kernel void twice(global int *data) { data[global_id(x)] *= 2; }

kernel void locals(global int *out, local char *small, local int *wide) {
  local int fixed[128];
  uint own = local_id(x), other = 127 - own;
  fixed[own] = own, small[own] = 3, wide[own] = 1000 * own;
  sync_group();
  out[own] = fixed[other] + small[other] + wide[other];
}

global int first = 11, second = 22;
global int *global pointers[] = {&second, &first};

kernel void relocated(global int *out) { out[local_id(x)] = *pointers[local_id(x)]; }

// Each workgroup waits for the next one, so they finish in the opposite order to their launch.
kernel void relay(global volatile int *batons, uint groups) {
  if (local_id(x) == 0) {
    while (group_id(x) + 1 < groups && !batons[group_id(x) + 1]) {
    }
    batons[group_id(x)] = groups - group_id(x);
  }
  sync_group();
}

// It waits a long time, but not for ever.
kernel void patient(global volatile int *out, uint rounds) {
  uint round = 0;
  while (!out[1] && round < rounds) round++;
  out[0] = round;
}

__attribute__((noinline)) int stir(int value, int round) { return value * 31 + round; }

// It uses every memory, a call and barriers, and its tickets show the order in which its waves ran.
kernel void mixed(global int *out, global int *tickets) {
  local int ring[128];
  volatile int kept[3];
  int value = global_id(x);
  for (int round = 0; round < 3; round++) {
    ring[local_id(x)] = value;
    sync_group();
    kept[round] = ring[(local_id(x) + 65) % 128];
    sync_group();
    value = stir(kept[round], __atomic_fetch_add(tickets, 1, __ATOMIC_RELAXED));
  }
  out[global_id(x)] = value;
}

// It keeps rewriting its buffer, so that checkpoints differ.
kernel void churn(global int *data, uint words, uint rounds) {
  for (uint round = 0; round < rounds; round++)
    for (uint at = local_id(x); at < words; at += 1024) data[at] = data[at] * 3 + round;
}

// Each workgroup works on its own 100 words, through LDS and scratch. Every `period`th also reads and overwrites a
// word of the workgroup `reach` further on, so the result shows the order in which workgroups ran.
kernel void neighbours(global uint *data, uint groups, uint period, uint reach, uint rounds) {
  local uint ring[100];
  volatile uint kept[2];
  uint value = data[global_id(x)] + global_id(x);
  for (uint round = 0; round < rounds; round++) {
    ring[local_id(x)] = value;
    sync_group();
    kept[round % 2] = ring[(local_id(x) + 65) % 100];
    sync_group();
    value = value * 31 + kept[round % 2];
  }
  data[global_id(x)] = value;
  if (group_id(x) % period == period - 1 && local_id(x) == 7) {
    global volatile uint *other = data + (group_id(x) + reach) % groups * 100 + 3;
    data[global_id(x)] += *other;
    *other = 0;
  }
}

// Workgroup 0 counts until workgroup 1 sets the flag, so the count shows the schedule. No wave makes the call.
kernel void count_until(global volatile uint *words) {
  if (group_id(x) == 1) words[0] = 1;
  else while (!words[0]) words[1]++;
  if (words[3]) {
    stir(0, 0);
    words[3] = 0; // after_the_call
  }
}
