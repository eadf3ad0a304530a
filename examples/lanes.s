// Stores each lane's number. The one argument is the buffer.
.amdgcn_target "amdgcn-amd-amdhsa--gfx1030"
.text
.globl lanes
.p2align 8
.type lanes, @function
lanes:
  s_load_dwordx2 s[0:1], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
store:
  global_store_dword v1, v0, s[0:1]
  s_endpgm
.size lanes, . - lanes

.rodata
.p2align 6
.amdhsa_kernel lanes
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 8
  .amdhsa_wavefront_size32 1
  .amdhsa_next_free_vgpr 2
  .amdhsa_next_free_sgpr 2
.end_amdhsa_kernel
