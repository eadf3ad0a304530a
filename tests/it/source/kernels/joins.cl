__attribute__((noinline)) long product(long wide, int narrow) {
  return narrow & 1 ? wide * narrow : wide - narrow;
}

// LLVM copies the call's sign extension into the side of the branch that skips the loop.
kernel void joins(global long *out, const int rounds) {
  int item = __builtin_amdgcn_workitem_id_x(), sum = item * 5 % 7, last = sum;
  for (int round = 0; round < rounds; round++) {
    if (round == last) break;
    sum += out[100 + round];
    out[32 + item] = sum;
  }
  long result = product(sum, item); // @call
  out[item] = result + last;
}
