// Each work-item adds up the numbers of the work-items before it in its group.
__attribute__((noinline)) int sum_below(local const int *numbers, int count) {
  int sum = 0;
  for (int k = 0; k < count; k++)
    sum += numbers[k];
  return sum;
}

kernel void prefix(global int *out) {
  local int squares[64];
  int i = __builtin_amdgcn_workitem_id_x();
  squares[i] = i * i;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __builtin_amdgcn_s_barrier();
  out[i] = sum_below(squares, i);
}
