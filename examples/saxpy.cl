// y = a * x + y, with compiler builtins in place of a device library.
float axpy(float a, float x, float y) {
  return a * x + y;
}

kernel void saxpy(global float *y, global const float *x, float a, uint n) {
  uint i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
  if (i < n)
    y[i] = axpy(a, x[i], y[i]);
}
