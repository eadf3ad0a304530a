// Each kernel is right, and has one bug with -DBUGS. All run as 4 workgroups of 128 on 2048 ints. The comment before
// a kernel gives the bug's kind and what it is, and a report must name the line that is marked with the kernel's name.
#include "opencl.h"

#ifdef BUGS
#define BUG(wrong, right) wrong
#else
#define BUG(wrong, right) right
#endif
#define LID ((int)get_local_id(0))
#define GROUP ((int)get_group_id(0))
#define GID (GROUP * 128 + LID)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// lds-race: No barrier between a tile's stores and loads
kernel void reverse(global int *out) {
  local int tile[128];
  tile[LID] = LID;
  BUG(, SYNC);
  out[GID] = tile[127 - LID]; // reverse
}

// lds-race: No barrier before a tile is filled again
kernel void refill(global int *out) {
  local int tile[128];
  int sum = 0;
  for (int round = 0; round < 3 + out[2000]; round++) {
    tile[LID] = LID + round; // refill
    SYNC;
    sum += tile[(LID + 64) % 128];
    BUG(, SYNC);
  }
  out[GID] = sum;
}

// lds-race: Waves store different values to one word
kernel void fill(global int *out) {
  local int bins[64];
  bins[LID % 64] = BUG(LID, 7); // fill
  SYNC;
  out[GID] = bins[LID % 64];
}

// lds-race: A counter is cleared while others add to it
kernel void clear_late(global int *out) {
  local int count;
  if (LID == 0) count = 0;
  BUG(, SYNC);
  atomic_add(&count, LID); // clear_late
  SYNC;
  out[GID] = count;
}

// lds-race: Data is stored after its flag in LDS
kernel void lds_flag(global int *out) {
  volatile local int data[1], ready[1];
  if (LID == 0) data[0] = 0, ready[0] = 0;
  SYNC;
  if (LID == 0) {
    BUG(ready[0] = 1, data[0] = 5);
    FENCE;
    BUG(data[0] = 5, ready[0] = 1);
  } else if (LID == 127) {
    while (!ready[0]) {}
    FENCE;
    out[GID] = data[0]; // lds_flag
  }
}

// lds-race: Neighbouring lanes increment one word
kernel void lanes_add(global int *out) {
  local int bins[128];
  bins[LID] = 0;
  SYNC;
  BUG(bins[LID / 4] += 1, atomic_add(&bins[LID / 4], 1)); // lanes_add
  SYNC;
  out[GID] = bins[LID];
}

// lds-race: Distant lanes of one wave increment one word
kernel void far_lanes_add(global int *out) {
  local int bins[128];
  bins[LID] = 0;
  SYNC;
  if (LID < 32) BUG(bins[LID % 5] += 1, atomic_add(&bins[LID % 5], 1)); // far_lanes_add
  SYNC;
  out[GID] = bins[LID];
}

// global-race: Lanes store different values to one word
kernel void lanes_store(global int *out) {
  out[GID / 2] = BUG(GID, GID / 2); // lanes_store
}

// global-race: All lanes of one wave add to a total
kernel void lanes_total(global int *out) {
  if (GID < 32) BUG(out[0] += 1, atomic_add(out, 1)); // lanes_total
}

// global-race: Workgroups add to a total
kernel void total(global int *out) {
  if (LID == 0) BUG(out[0] += GROUP + 1, atomic_add(out, GROUP + 1)); // total
}

// global-race: Workgroups add to a volatile total
kernel void volatile_total(volatile global int *out) {
  if (LID == 0) BUG(out[0] += GROUP + 1, atomic_add(out, GROUP + 1)); // volatile_total
}

// global-race: One workgroup clears what all add to
kernel void clear_total(global int *out) {
  if (GID == 0) out[BUG(0, 1)] = 0;
  SYNC;
  atomic_add(out, LID); // clear_total
}

// global-race: A stencil works in place
kernel void in_place(global int *out) {
  out[BUG(0, 1024) + GID + 1] = out[GID] + out[GID + 1] + out[GID + 2] + 1; // in_place
}

// global-race: A barrier is taken to order workgroups
kernel void grid_barrier(global int *out) {
  out[GID] = GID + 1;
  SYNC;
  out[1024 + GID] = out[BUG(GID % 128, GID ^ 64)]; // grid_barrier
}

// global-race: No barrier between waves in global memory
kernel void global_tile(global int *out) {
  out[GID] = GID + 1; // global_tile
  BUG(, SYNC);
  out[1024 + GID] = out[GID ^ 64];
}

// global-race: All clear a table and one sets an entry, as ROCm 6.3 sets up its heap
kernel void clear_and_set(global int *out) {
  out[GID] = 0; // clear_and_set
  BUG(, SYNC);
  if (LID == 0) out[GID + 100] = 7;
}

// global-race: Workgroups overlap by one byte
kernel void bytes(global int *out) {
  ((global char *)out)[GROUP * BUG(127, 128) + LID + 1] = LID + 1; // bytes
}

// global-race: The last workgroup sums results that no fence published
kernel void last_group(global int *out) {
  if (LID != 0) return;
  out[64 + GROUP] = GROUP + 1;
  BUG(, FENCE);
  if (atomic_add(out, 1) == 3) {
    BUG(, FENCE);
    out[1] = out[64] + out[65] + out[66] + out[67]; // last_group
  }
}

// global-race: A workgroup does not wait for the flag of the one before
kernel void chain(global int *out) {
  volatile global int *ready = out + 512;
  if (LID == 0 && GROUP > 0) BUG(, while (!ready[GROUP - 1]){});
  FENCE;
  SYNC;
  out[GID] = 1 + (GROUP ? out[GID - 128] : 0); // chain
  FENCE;
  SYNC;
  if (LID == 0) ready[GROUP] = 1;
}

// global-race: Two locks guard one total
kernel void locks(global int *out) {
  if (LID != 0) return;
  global int *lock = out + 1 + BUG(GROUP % 2, 0);
  while (atomic_cmpxchg(lock, 0, 1)) {}
  FENCE;
  out[0] += GROUP + 1; // locks
  FENCE;
  atomic_xchg(lock, 0);
}

// uninitialised: A sum starts from LDS that nothing cleared
kernel void lds_sum(global int *out) {
  local int bins[128];
  if (LID < BUG(127, 128)) bins[LID] = 0;
  SYNC;
  atomic_add(&bins[127 - LID], LID);
  SYNC;
  out[GID] = bins[LID]; // lds_sum
}

// uninitialised: Unwritten LDS decides a branch
kernel void lds_branch(global int *out) {
  local int keys[128];
  if (LID != BUG(77, 200) + out[2000]) keys[LID] = LID;
  SYNC;
  if (keys[127 - LID] == 12345) atomic_add(out, LID); // lds_branch
}

// uninitialised: An unwritten private element is an index
kernel void private_index(global int *out) {
  int slots[100];
  for (int i = 0; i < BUG(99, 100) + out[2000]; i++) slots[i] = i;
  out[GID] = out[1024 + (slots[LID % 100] & 127)]; // private_index
}

// uninitialised: An unwritten private element is added in
kernel void private_sum(global int *out) {
  float weights[100], sum = 0;
  for (int i = BUG(1, 0) + out[2000]; i < 100; i++) weights[i] = i;
  for (int i = 0; i < 3; i++) sum += weights[(LID + i) % 100] * 0.5f;
  out[GID] = sum; // private_sum
}

// uninitialised: A variable is set on one path only
kernel void one_path(global int *out) {
  int value BUG(, = 0);
  if (LID % 3) value = out[1024 + GID];
  out[GID] = value; // one_path
}

typedef struct { char tag; int key; short low; long value; } Padded;

// uninitialised: A padded struct is stored without one member
kernel void member(global Padded *out) {
  local Padded all[128];
  all[LID].tag = 1, all[LID].low = 2, all[LID].value = 3;
  BUG(, all[LID].key = 4);
  SYNC;
  if (GROUP == 0) out[LID] = all[127 - LID]; // member
}

// uninitialised: A mask keeps an unwritten byte
kernel void masked(global int *out) {
  local union { int word; char bytes[4]; } all[128];
  all[LID].bytes[1] = LID;
  SYNC;
  out[GID] = (all[127 - LID].word & (BUG(0xffff00, 0xff00) + out[2000])) + 1; // masked
}

// uninitialised: A guard lets an unwritten neighbour through
kernel void guarded(global int *out) {
  local int tile[129];
  tile[LID] = LID;
  SYNC;
  int next = tile[LID + 1];
  out[GID] = LID < BUG(128, 127) + out[2000] ? next : 0; // guarded
}

// out-of-bounds: One past a global buffer
kernel void past_buffer(global int *out) {
  out[BUG(1537, 1536) + GID] = 1; // past_buffer
}

// out-of-bounds: One past an LDS array, into the next
kernel void past_array(global int *out) {
  local int first[128], second[128];
  first[LID] = 1, second[LID] = 2;
  SYNC;
  out[GID] = first[LID + BUG(1, 0)] * second[127 - LID]; // past_array
}

// out-of-bounds: One before an LDS array, into the last
kernel void before_array(global int *out) {
  local int first[128], second[128];
  first[LID] = 1, second[LID] = 2;
  SYNC;
  second[LID - BUG(1, 0)] = 3; // before_array
  SYNC;
  out[GID] = first[LID] * second[127 - LID];
}

// out-of-bounds: A whole wave is past an LDS array
kernel void wave_past_array(global int *out) {
  local int first[192], second[128];
  first[LID] = 1, first[LID % 64 + 128] = 1, second[LID] = 2;
  SYNC;
  out[GID] = first[LID + BUG(128, 64)] * second[127 - LID]; // wave_past_array
}

// out-of-bounds: A loop runs one past a private array
kernel void past_private(global int *out) {
  int first[100], second[100], third[100], count = 100 + out[2000];
  for (int i = 0; i < count; i++) first[i] = i, third[i] = i;
#pragma nounroll
  for (int i = 0; i < count + BUG(1, 0); i++) second[i] = i; // past_private
  out[GID] = first[LID % 100] + second[LID % 100] + third[LID % 100];
}

// out-of-bounds: One past an array in a struct, into the next member
kernel void past_member(global int *out) {
  local struct { int samples[128], slots[128]; } tile;
  for (int i = LID; i < 256; i += 128) ((local int *)&tile)[i] = 0;
  SYNC;
  tile.samples[LID + BUG(1, 0)] = LID; // past_member
  SYNC;
  out[GID] = tile.samples[127 - LID] + tile.slots[LID];
}

// out-of-bounds: An index from data lands in the next LDS array
kernel void wild_index(global int *out) {
  local int first[128], second[128];
  first[LID] = 1, second[LID] = 2;
  SYNC;
  out[GID] = first[out[2000] + BUG(150, 50)] * second[127 - LID]; // wild_index
}
