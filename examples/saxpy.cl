// y = a * x + y, with compiler builtins in place of a device library.
float axpy(float a, float x, float y) {
  return a * x + y;
}

kernel void saxpy(global float *ys, global const float *xs, float a, uint count) {
  uint i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
  if (i < count)
    ys[i] = axpy(a, xs[i], ys[i]);
}
