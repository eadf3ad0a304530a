#include "work_item.h"

// Keeps something in every kind of state that a context save must carry: SGPRs, VGPRs, LDS and scratch.
kernel void churn(global int *out, int rounds) {
  local int cells[256];
  volatile int kept[4];
  int i = local_id(x);
  for (int k = 0; k < 4; k++)
    kept[k] = 100 * global_id(x) + k;
  cells[i] = 7 * i + 1;
  sync_group();
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__)
  __asm__ volatile("" ::: "a7");
#endif
  // Tests find this place by its instruction.
  __asm__ volatile("s_setprio 3" ::: "v23", "memory");
  int sum = 0;
  for (int round = 0; round < rounds; round++)
    sum += cells[(i + round) % group_size(x)];
  out[global_id(x)] = sum + kept[i % 4];
}

// A step over the branch leaves the PC where it was.
kernel void spin(global int *out) {
  __asm__ volatile("1: s_branch 1b");
}

kernel void sleeper(global int *out) {
  if (group_id(x) == 0)
    __asm__ volatile("s_sethalt 1");
  out[global_id(x)] = 1;
}

kernel void stray(global int *out) {
  local volatile int cells[64];
  volatile int kept[2] = {5, 3 * global_id(x)};
  cells[local_id(x)] = 0x1100 + local_id(x);
  out[global_id(x) == 67 ? 1 << 28 : global_id(x)] = kept[local_id(x) & 1];
}

kernel void wild(global int *out) {
  *(global volatile int *)0x900000000000 = 1;
}

kernel void give_up(global int *out) {
  __builtin_trap();
}

// From gfx11 on, compilers end kernels like this.
kernel void release(global int *out) {
#if defined(__GFX11__) || defined(__GFX12__)
  __asm__ volatile("v_mov_b32 v0, 77\n s_nop 0\n s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)\n s_endpgm" ::: "v0");
#endif
}
