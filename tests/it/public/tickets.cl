#include "work_item.h"

// Records the order in which waves reach an atomic, between loops of uneven length and barriers.
kernel void tickets(global uint *order, uint rounds) {
  uint wave = group_id(x) * 2 + local_id(x) / 64;
  for (uint round = 0; round < rounds; round++) {
    for (volatile uint spin = 0; spin < (wave * 7 + round * 3) % 5 * 900; spin++) {}
    if (local_id(x) % 64 == 0) order[1 + __atomic_fetch_add(order, 1, __ATOMIC_RELAXED)] = wave;
    if (round % 2) sync_group();
  }
}
