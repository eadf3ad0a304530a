// Right kernels that look like races, undefined values or overruns in machine code. All run as 4 workgroups of 128.
#include "work_item.h"

#define LID ((int)local_id(x))
#define GID ((int)group_id(x) * 128 + LID)
#define LOAD(place, scope) __scoped_atomic_load_n(place, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_##scope)
#define STORE(place, value, scope) __scoped_atomic_store_n(place, value, __ATOMIC_RELEASE, __MEMORY_SCOPE_##scope)

// The wave that waits runs first, and the one after it second.
kernel void flag_in_lds(global int *out) {
  local int data[2], ready[2];
  if (LID < 2) ready[LID] = 0;
  sync_group();
  if (LID == 0) {
    while (LOAD(&ready[0], WRKGRP) != 42) __builtin_amdgcn_s_sleep(1);
    data[1] = data[0] + 1;
    STORE(&ready[1], 1, WRKGRP);
  } else if (LID == 64) {
    data[0] = 5;
    STORE(&ready[0], 42, WRKGRP);
    while (!LOAD(&ready[1], WRKGRP)) __builtin_amdgcn_s_sleep(1);
    out[GID] = data[1];
  }
}

kernel void flag_in_workgroup(global int *out) {
  if (LID == 0) out[GID + 1] = 5, STORE(&out[GID], 1, WRKGRP);
  if (LID == 64) {
    while (!LOAD(&out[GID - 64], WRKGRP)) {}
    out[GID] = out[GID - 63];
  }
}

kernel void counted_in_lds(global int *out) {
  local int tile[128], count;
  if (LID == 0) count = 0;
  sync_group();
  tile[LID] = LID;
  __atomic_fetch_add(&count, 1, __ATOMIC_RELEASE);
  while (LOAD(&count, WRKGRP) < 128) __builtin_amdgcn_s_sleep(1);
  out[GID] = tile[127 - LID];
}

kernel void lock_in_lds(global int *out) {
  local int lock, total;
  if (LID == 0) lock = 0, total = 0;
  sync_group();
  if (LID % 64 == 0) {
    while (__scoped_atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_WRKGRP)) {}
    total += LID + 1;
    STORE(&lock, 0, WRKGRP);
  }
  sync_group();
  out[GID] = total;
}

// Later workgroups get the earlier tickets' turns by way of a third.
kernel void ticket_lock(global int *out) {
  if (LID % 64) return;
  int ticket = __atomic_fetch_add(&out[0], 1, __ATOMIC_RELAXED);
  while (LOAD(&out[1], DEVICE) != ticket) __builtin_amdgcn_s_sleep(1);
  out[100 + ticket] = out[100] + out[2];
  out[2] += GID;
  STORE(&out[1], ticket + 1, DEVICE);
}

kernel void grid_sync(global int *out) {
  for (int round = 1; round <= 3; round++) {
    out[512 * (round % 2 + 1) + GID] = out[512 * (2 - round % 2) + (GID + 200) % 512] + round;
    sync_group();
    if (LID == 0) {
      __atomic_fetch_add(out, 1, __ATOMIC_RELEASE);
      while (LOAD(out, DEVICE) < 4 * round) __builtin_amdgcn_s_sleep(1);
    }
    sync_group();
  }
}

kernel void small_atomics(global int *out) {
  local short halves[4] __attribute__((aligned(4)));
  if (LID == 0) halves[0] = 0, halves[2] = 0;
  sync_group();
  if (LID == 64) halves[1] = 9;
  __atomic_fetch_add(&halves[0], 1, __ATOMIC_RELAXED);
  __atomic_fetch_add(&halves[2], 1, __ATOMIC_RELAXED);
  if (GID == 200) ((global char *)out)[4097] = 9;
  __atomic_fetch_or((global char *)out + 4096, LID, __ATOMIC_RELAXED);
  __atomic_fetch_add((global char *)out + 4098, LID, __ATOMIC_RELAXED);
  sync_group();
  out[GID] = halves[0] + halves[1] + halves[2];
}

kernel void float_atomics(global float *out) {
  local float sum;
  if (LID == 0) sum = 0;
  sync_group();
  __atomic_fetch_add(&sum, 1.0f, __ATOMIC_RELAXED);
  sync_group();
  __atomic_fetch_add(out, sum, __ATOMIC_RELAXED);
}

kernel void same_values(global int *out) {
  local int found, sums[128];
  found = 0;
  out[512 + GID] = *(volatile local int *)&found;
  sums[LID] = LID;
  sync_group();
  if (LID % 3) found = 1, out[1024] = 1;
  sums[LID & ~31] = __builtin_amdgcn_ds_bpermute(4 * (LID & 32), sums[LID]) + 1;
  sync_group();
  out[GID] = found + sums[127 - LID];
}

typedef struct { char tag; int key; short low; long value; ushort bits; } Padded;

kernel void padding(global Padded *out) {
  local Padded all[128];
  Padded own[2];
  int which = group_id(y);
  own[which].tag = 1, own[which].key = LID, own[which].low = 2, own[which].value = 3;
  own[which].bits = own[which].bits & ~0xff8 | LID << 3;
  all[LID] = own[which];
  sync_group();
  if (group_id(x) == 0 && (all[127 - LID].bits >> 3 & 0x1ff) != 300) {
    all[127 - LID].bits = 0;
    out[LID] = all[127 - LID];
  }
}

kernel void triples(global float3 *out) {
  local float3 all[128];
  all[LID].x = 1, all[LID].y = 2, all[LID].z = LID;
  sync_group();
  out[GID] = all[127 - LID] * 2;
}

kernel void junk_in_other_lanes(global int *out) {
  local int tile[128];
  if (LID % 2) tile[LID] = LID;
  sync_group();
  int doubled = 2 * tile[LID];
  out[GID] = __builtin_amdgcn_ds_bpermute(4 * (LID % 32 | 1), doubled);
  if (LID % 2 && doubled > 9) out[512 + GID] = 1;
}

__attribute__((noinline)) void clear(local int *words) {
  for (int i = LID; i < 256; i += 128) words[i] = 0;
}

kernel void whole_arrays(global int *out) {
  local int first[256], second[256], low[16], high[16];
  clear(first), clear(second);
  if (LID < 32) *(LID < 16 ? &high[LID] : &low[LID - 16]) = LID;
  sync_group();
  local int *from = first, *to = second, *spare;
  for (int round = 0; round < 4 + out[2000]; round++, spare = from, from = to, to = spare)
    for (int i = LID; i < 256; i += 128) to[i] = from[i] + 1;
  sync_group();
  local struct { int keys[200], values[184]; } table;
  for (int part = 0; part < 3; part++) ((local int *)&table)[128 * part + LID] = part;
  local int *all[] = {first, second, table.keys};
  for (int which = 0; which < 3 + out[2000]; which++) all[which][LID] += 1;
  sync_group();
  out[GID] = table.values[LID] + first[LID] + second[LID] + low[LID % 16] + high[LID % 16];
}

kernel void chosen_array(global int *out) {
  local int first[64], second[64];
  int shift = 6 + out[2000], i = LID + shift;
  if (LID < 64) first[LID] = LID, second[LID] = shift;
  sync_group();
  out[GID] = i < 64 ? first[i] : i < 128 ? second[i - 64] : 0;
}

kernel void long_padding(global void *out) {
  struct Padded { char tag; float3 position; short count; } value;
  value.tag = 1, value.position = LID, value.count = LID;
  if (GID < 128) ((global struct Padded *)out)[GID] = value;
}
