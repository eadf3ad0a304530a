// Debug information in the forms that AMD's clang writes, from LLVM's "DWARF Extensions For Heterogeneous Debugging".
.set LIT0, 0x30
.set ADDR, 0x03
.set MUL, 0x1e
.set PLUS, 0x22
.set SHL, 0x24
.set REGX, 0x90
.set PIECE, 0x93
.set DEREF_SIZE, 0x94
.set CALL4, 0x99
.set CFA, 0x9c
.set STACK_VALUE, 0x9f
.set USER, 0xe9
.set IN_SPACE, 2
.set PUSH_LANE, 3
.set OFFSET, 4
.set OFFSET_UCONST, 5
.set PIECE_END, 10
.set EXTEND, 11
.set SELECT, 12
.set S33, 65

.macro lane_of vgpr
  .byte REGX, 0x80 + \vgpr, 0x0c, USER, PUSH_LANE, LIT0 + 4, MUL, USER, OFFSET
.endm
.macro variable name, type
  .byte 4
  .asciz "\name"
  .long \type - .Lunit
  .byte 2f - 1f
1:
.endm

  .cfi_sections .debug_frame
  .text
  .file 0 "." "extensions.c"
  .globl extensions
  .p2align 8
  .type extensions,@function
extensions:
  .loc 0 1
  s_mov_b32 s33, 16
  .loc 0 2 prologue_end
  s_mov_b32 s32, 32
  v_add_nc_u32 v1, 100, v0
  scratch_store_b32 off, v1, s33 offset:8
  v_lshlrev_b32 v4, 2, v0
  v_add_nc_u32 v4, 16, v4
  ds_store_b32 v4, v1
  v_mov_b32 v2, v0
  v_mov_b32 v3, 1
  .loc 0 3
  s_call_b64 s[30:31], helper
  s_endpgm
.Lkernel_end:
  .size extensions, . - extensions

// It keeps its return address, and the mask of its lanes, where no compiler would: only its rules tell.
  .type helper,@function
helper:
  .cfi_startproc
  .cfi_llvm_def_aspace_cfa 64, 0, 6
  // Scratch instructions count s32 in bytes of one lane, and the CFA in bytes of the wave.
  .cfi_escape 0x0f, 9, REGX, 64, DEREF_SIZE, 4, LIT0 + 5, SHL, LIT0 + 6, USER, IN_SPACE
  .loc 0 10
  s_or_b64 s[20:21], s[30:31], 0
  .cfi_escape 0x10, 16, 12, REGX, 52, PIECE, 4, REGX, 53, PIECE, 4, USER, PIECE_END, USER, 1
  .loc 0 11 prologue_end
  s_mov_b64 s[30:31], 0
  scratch_store_b32 off, v0, s32 offset:4
  s_not_b32 s22, exec_lo
  s_mov_b32 exec_lo, 15
  .loc 0 12
  s_nop 0
  s_not_b32 exec_lo, s22
.Lrejoin:
  .loc 0 13
  s_setpc_b64 s[20:21]
  .cfi_endproc
.Lend:
  .size helper, . - helper

  .data
  .p2align 2
counter:
  .long 300
  .type counter,@object
  .size counter, 4

  .rodata
  .p2align 6
  .amdhsa_kernel extensions
    .amdhsa_next_free_vgpr 8
    .amdhsa_next_free_sgpr 40
    .amdhsa_wavefront_size32 1
    .amdhsa_group_segment_fixed_size 64
    .amdhsa_private_segment_fixed_size 64
    .amdhsa_enable_private_segment 1
  .end_amdhsa_kernel

  .section .debug_abbrev,"",@progbits
.Labbrev:
  .byte 1, 0x11, 1, 0x25, 0x08, 0x13, 0x05, 0x03, 0x08, 0x10, 0x17, 0x11, 0x01, 0x12, 0x06, 0, 0 // unit
  .byte 2, 0x24, 0, 0x03, 0x08, 0x3e, 0x0b, 0x0b, 0x0b, 0, 0 // base type
  .byte 3, 0x2e, 1, 0x03, 0x08, 0x11, 0x01, 0x12, 0x06, 0, 0 // function
  .byte 4, 0x34, 0, 0x03, 0x08, 0x49, 0x13, 0x02, 0x18, 0, 0 // variable
  .byte 5, 0x0f, 0, 0x49, 0x13, 0x90, 0x7c, 0x0b, 0, 0 // pointer with DW_AT_LLVM_address_space
  .byte 6, 0x2e, 1, 0x03, 0x08, 0x11, 0x01, 0x12, 0x06, 0x92, 0x7c, 0x18, 0, 0 // function with DW_AT_LLVM_lane_pc
  .byte 7, 0x36, 0, 0x02, 0x18, 0, 0 // procedure
  .byte 0

  .section .debug_info,"",@progbits
.Lunit:
  .long 9f - 8f
8:.short 5
  .byte 1, 8
  .long .Labbrev
  .byte 1
  .asciz "AMD clang version 20.0.0git"
  .short 0x21
  .asciz "extensions.c"
  .long .Llines
  .quad extensions
  .long .Lend - extensions
.Lint:
  .byte 2
  .asciz "int"
  .byte 5, 4
.Llong:
  .byte 2
  .asciz "long"
  .byte 5, 8
.Llds_pointer:
  .byte 5
  .long .Lint - .Lunit
  .byte 3
.Lrejoin_pcs:
  .byte 7, 14, ADDR
  .quad .Lrejoin
  .byte STACK_VALUE, USER, EXTEND, 64, 32

  variable counter, .Lint
  .byte ADDR
  .quad counter
  .byte LIT0, USER, IN_SPACE
2:variable in_lds, .Lint
  .byte LIT0, LIT0 + 20, PLUS, LIT0 + 3, USER, IN_SPACE
2:
  .byte 3
  .asciz "extensions"
  .quad extensions
  .long .Lkernel_end - extensions
  variable on_stack, .Lint
  .byte REGX, S33, DEREF_SIZE, 4, LIT0 + 8, PLUS, LIT0 + 5, USER, IN_SPACE
2:variable pair, .Llong
  lane_of 2
  .byte PIECE, 4
  lane_of 3
  .byte PIECE, 4, USER, PIECE_END
2:variable cell, .Llds_pointer
  lane_of 4
2:.byte 0

  .byte 6
  .asciz "helper"
  .quad helper
  .long .Lend - helper
  .byte 2f - 1f
1:.byte CALL4
  .long .Lrejoin_pcs - .Lunit
  .byte REGX, 16, USER, EXTEND, 64, 32, REGX, 1, DEREF_SIZE, 4, USER, SELECT, 64, 32
2:variable spilled, .Lint
  .byte CFA, USER, OFFSET_UCONST, 0x80, 1, USER, PUSH_LANE, LIT0 + 4, MUL, USER, OFFSET
2:.byte 0, 0
9:

  .section .debug_line,"",@progbits
.Llines:
