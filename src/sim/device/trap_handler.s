// The simulator's trap handler, for gfx9 to gfx12. It stops the wave that entered it and tells the host.
//
// A stopped wave looks as ROCr's handler leaves it, so `hw::trap` reads both alike:
//   ttmp6[28:25]  the trap id, at most 15; 0 for a step or an exception
//   ttmp6[29]     HALT as it was
//   ttmp6[30]     stopped
// On entry ttmp0 and ttmp1[15:0] hold the PC, and ttmp1 the trap id too. ttmp0 to ttmp3 and ttmp12 are ours.
//
// `scripts/gen-trap-handler` assembles this into regdb/trap_handler.json. Its numbers are spelled out here, from ROCr's
// trap_handler.s and trap_handler_gfx12.s, so that they can disagree with regdb/trap.json.

.set MAJOR, .amdgcn.gfx_generation_number
.set MINOR, .amdgcn.gfx_generation_minor
.set GFX94X, MAJOR == 9 && MINOR >= 4
.set PARKS, !GFX94X && !(MAJOR == 10 && MINOR == 3)

.set STOPPED, 30
.set SAVED_HALT, 29
.set SAVED_TRAP_ID, 25
.set PARKED_PC_HI, 7
.set SKIP_EXPORT, 18

// KFD's exceptions.
.set ABORT, 1
.set TRAP, 2
.set ILLEGAL_INSTRUCTION, 8
.set MEMORY_VIOLATION, 16
.set APERTURE_VIOLATION, 32
.set DOORBELL_BITS, 10

// STATE is the register that holds SCC and HALT, and CAUSES the one that holds the three faults.
.if MAJOR >= 12
  .set STATE, 4
  .set HALT, 14
  .set CAUSES, 17
  .set MEM_VIOL, 4
  .set ILLEGAL_INST, 6
  .set XNACK_ERROR, 12
  .set TRAP_ID_SHIFT, 28
  .set PARKED_PC_LO, 10
  .set INITIALIZED_TTMP, 8
.else
  .set STATE, 2
  .set HALT, 13
  .set CAUSES, 3
  .set MEM_VIOL, 8
  .set ILLEGAL_INST, 11
  .set XNACK_ERROR, 28
  .set TRAP_ID_SHIFT, 16
  .set PARKED_PC_LO, 7
  .if GFX94X
    .set INITIALIZED_TTMP, 11
  .endif
.endif

  // This comes first because nearly everything below changes SCC.
  s_getreg_b32 ttmp12, hwreg(STATE)

.ifdef INITIALIZED_TTMP
  // The launch left junk where the debugger keeps its number for the wave.
  s_bitcmp1_b32 ttmp[INITIALIZED_TTMP], 31
  s_cbranch_scc1 initialized
  s_mov_b64 ttmp[4:5], 0
  s_mov_b32 ttmp6, 0
  s_bitset1_b32 ttmp[INITIALIZED_TTMP], 31
initialized:
.endif

  // ttmp2 = the trap id. An s_trap leaves the PC on itself, and the wave goes on after it.
  s_lshr_b32 ttmp2, ttmp1, TRAP_ID_SHIFT
  s_and_b32 ttmp1, ttmp1, 0xffff
  s_and_b32 ttmp2, ttmp2, 0xff
  s_cselect_b32 ttmp3, 4, 0
  s_add_u32 ttmp0, ttmp0, ttmp3
  s_addc_u32 ttmp1, ttmp1, 0

  // Build the six bits of ttmp6 in ttmp2, then move them in together.
  s_min_u32 ttmp2, ttmp2, 15
  s_bitset1_b32 ttmp2, STOPPED - SAVED_TRAP_ID
  s_bitcmp1_b32 ttmp12, HALT
  s_cselect_b32 ttmp3, 1 << (SAVED_HALT - SAVED_TRAP_ID), 0
  s_or_b32 ttmp2, ttmp2, ttmp3
  s_lshl_b32 ttmp2, ttmp2, SAVED_TRAP_ID
  s_and_b32 ttmp6, ttmp6, ~(0x3f << SAVED_TRAP_ID)
  s_or_b32 ttmp6, ttmp6, ttmp2

  // The interrupt names the exception in M0.
  s_bfe_u32 ttmp2, ttmp6, SAVED_TRAP_ID | (4 << 16)
  s_cmp_eq_u32 ttmp2, 2
  s_cselect_b32 ttmp2, ABORT, TRAP
  s_getreg_b32 ttmp3, hwreg(CAUSES)
  s_bitcmp1_b32 ttmp3, ILLEGAL_INST
  s_cselect_b32 ttmp2, ILLEGAL_INSTRUCTION, ttmp2
  s_bitcmp1_b32 ttmp3, MEM_VIOL
  s_cselect_b32 ttmp2, APERTURE_VIOLATION, ttmp2
  s_bitcmp1_b32 ttmp3, XNACK_ERROR
  s_cselect_b32 ttmp2, MEMORY_VIOLATION, ttmp2
  s_mov_b32 ttmp3, m0
  s_lshl_b32 m0, ttmp2, DOORBELL_BITS
  s_nop 0
  s_sendmsg sendmsg(MSG_INTERRUPT)
  s_mov_b32 m0, ttmp3

.if PARKS
  // This chip cannot save a wave that is halted on s_endpgm. Keep the PC in TTMPs, and halt on a dummy.
  s_mov_b32 ttmp[PARKED_PC_LO], ttmp0
  s_lshl_b32 ttmp1, ttmp1, PARKED_PC_HI
  s_and_b32 ttmp11, ttmp11, ~(0xffff << PARKED_PC_HI)
  s_or_b32 ttmp11, ttmp11, ttmp1
  s_getpc_b64 ttmp[0:1]
here:
  s_add_u32 ttmp0, ttmp0, dummy - here
  s_addc_u32 ttmp1, ttmp1, 0
.endif

  // HALT takes effect when s_rfe leaves the handler. The same write puts SCC back.
  s_bitset1_b32 ttmp12, HALT
.if MAJOR < 12
  s_bitset1_b32 ttmp12, SKIP_EXPORT
.endif
  s_setreg_b32 hwreg(STATE), ttmp12
  s_rfe_b64 ttmp[0:1]

dummy:
  s_trap 2
