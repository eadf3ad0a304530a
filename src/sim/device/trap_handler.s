// The simulator's trap handler, for gfx9 to gfx12. It stops the wave that entered it and tells the host.
//
// A stopped wave looks as ROCr's handler leaves it, so `hw::trap` reads both alike:
//   ttmp6[28:25]  the trap id, at most 15; 0 for a step or an exception
//   ttmp6[29]     HALT as it was
//   ttmp6[30]     stopped
// On entry ttmp0 and ttmp1[15:0] hold the PC, and ttmp1 the trap id too. ttmp0 to ttmp3 and ttmp12 are ours.
//
// `scripts/gen-trap-handler` assembles this into regdb/trap_handler.json. It defines PARKS, PARKED_PC_LO,
// MARKS_SKIP_EXPORT and TRAP_ID_SHIFT, and where the chip has one, INITIALIZED_TTMP and INITIALIZED_BIT.

.set STOPPED, 30
.set SAVED_HALT, 29
.set SAVED_TRAP_ID, 25
.set PARKED_PC_HI, 7
.set SKIP_EXPORT, 18

// The register that holds SCC and HALT: STATE_PRIV on gfx12, and STATUS before.
.if .amdgcn.gfx_generation_number >= 12
  .set STATE, 4
  .set HALT, 14
.else
  .set STATE, 2
  .set HALT, 13
.endif

  // This comes first because nearly everything below changes SCC.
  s_getreg_b32 ttmp12, hwreg(STATE)

.ifdef INITIALIZED_TTMP
  // The launch left junk where the debugger keeps its number for the wave.
  s_bitcmp1_b32 ttmp[INITIALIZED_TTMP], INITIALIZED_BIT
  s_cbranch_scc1 initialized
  s_mov_b64 ttmp[4:5], 0
  s_mov_b32 ttmp6, 0
  s_bitset1_b32 ttmp[INITIALIZED_TTMP], INITIALIZED_BIT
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

  s_sendmsg sendmsg(MSG_INTERRUPT)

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
.if MARKS_SKIP_EXPORT
  s_bitset1_b32 ttmp12, SKIP_EXPORT
.endif
  s_setreg_b32 hwreg(STATE), ttmp12
  s_rfe_b64 ttmp[0:1]

dummy:
  s_trap 2
