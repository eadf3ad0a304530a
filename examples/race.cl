// Reverses 128 numbers through LDS, and lacks the barrier between its two lines.
kernel void reverse(global int *data) {
  local int tile[128];
  uint i = __builtin_amdgcn_workitem_id_x();
  tile[i] = data[i];
  data[i] = tile[127 - i];
}
