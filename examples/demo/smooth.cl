// Averages each sample with the one before it, and stores each tile in reverse order.
#define TILE 64
#define BARRIER() (__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier())

struct tile {
  int samples[TILE]; // The last sample of the tile before, then this tile's.
  uint slots[TILE];  // Where each average goes.
};

kernel void smooth(global int *out, global const int *in) {
  local struct tile tile;
  uint i = __builtin_amdgcn_workitem_id_x();
  uint base = __builtin_amdgcn_workgroup_id_x() * TILE;

  tile.slots[i] = base + TILE - 1 - i;
  BARRIER();

  if (i == 0)
    tile.samples[0] = in[base ? base - 1 : 0];
  tile.samples[i + 1] = in[base + i];
  BARRIER();

  uint slot = tile.slots[i];
  out[slot] = (tile.samples[i] + tile.samples[i + 1]) / 2;
}
