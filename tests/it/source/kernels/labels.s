  .text
  .globl labels
  .p2align 8
  .type labels,@function
labels:
  s_mov_b32 s0, 0
  s_nop 0
again:
  s_add_u32 s0, s0, 1
  s_cmp_lt_u32 s0, 4
  s_cbranch_scc1 again
  s_cbranch_scc0 .Lunnamed
.Lunnamed:
  s_nop 0
done:
  s_endpgm
  .size labels, . - labels

  .rodata
  .p2align 6
  .amdhsa_kernel labels
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 8
  .end_amdhsa_kernel
