// Compiler builtins stand in for get_global_id, so that no device library is needed.
#define GLOBAL_ID (__builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x())

float line(float slope, uint x) {
  return slope * x + 1;
}

kernel void ramp(global float *out, float slope, uint n) {
  uint i = GLOBAL_ID;
  if (i < n)
    out[i] = line(slope, i);
}
