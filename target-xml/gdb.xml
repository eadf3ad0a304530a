<?xml version="1.0"?>
<!DOCTYPE target SYSTEM "gdb-target.dtd">
<!-- What gdb is served. src/server/rsp/description.rs fills in the braces from regdb/. -->
<target version="1.0">
  <!-- gdb drops a description whose architecture it does not know, so x86-64 is the carrier. -->
  <architecture>i386:x86-64</architecture>
  <osabi>none</osabi>
  <!-- All 40 are required. rip is the PC; rbx, rsp and r12 serve the symbol files, and others carry arguments and results. -->
  <feature name="org.gnu.gdb.i386.core">
    <reg name="rax" bitsize="64" type="int64"/>
    <reg name="rbx" bitsize="64" type="int64"/>
    <reg name="rcx" bitsize="64" type="int64"/>
    <reg name="rdx" bitsize="64" type="int64"/>
    <reg name="rsi" bitsize="64" type="int64"/>
    <reg name="rdi" bitsize="64" type="int64"/>
    <reg name="rbp" bitsize="64" type="data_ptr"/>
    <reg name="rsp" bitsize="64" type="data_ptr"/>
    <reg name="r8" bitsize="64" type="int64"/>
    <reg name="r9" bitsize="64" type="int64"/>
    <reg name="r10" bitsize="64" type="int64"/>
    <reg name="r11" bitsize="64" type="int64"/>
    <reg name="r12" bitsize="64" type="int64"/>
    <reg name="r13" bitsize="64" type="int64"/>
    <reg name="r14" bitsize="64" type="int64"/>
    <reg name="r15" bitsize="64" type="int64"/>
    <reg name="rip" bitsize="64" type="code_ptr"/>
    <reg name="eflags" bitsize="32" type="int32"/>
    <reg name="cs" bitsize="32" type="int32"/>
    <reg name="ss" bitsize="32" type="int32"/>
    <reg name="ds" bitsize="32" type="int32"/>
    <reg name="es" bitsize="32" type="int32"/>
    <reg name="fs" bitsize="32" type="int32"/>
    <reg name="gs" bitsize="32" type="int32"/>
    <reg name="st0" bitsize="80" type="i387_ext"/>
    <reg name="st1" bitsize="80" type="i387_ext"/>
    <reg name="st2" bitsize="80" type="i387_ext"/>
    <reg name="st3" bitsize="80" type="i387_ext"/>
    <reg name="st4" bitsize="80" type="i387_ext"/>
    <reg name="st5" bitsize="80" type="i387_ext"/>
    <reg name="st6" bitsize="80" type="i387_ext"/>
    <reg name="st7" bitsize="80" type="i387_ext"/>
    <reg name="fctrl" bitsize="32" type="int32"/>
    <reg name="fstat" bitsize="32" type="int32"/>
    <reg name="ftag" bitsize="32" type="int32"/>
    <reg name="fiseg" bitsize="32" type="int32"/>
    <reg name="fioff" bitsize="32" type="int32"/>
    <reg name="foseg" bitsize="32" type="int32"/>
    <reg name="fooff" bitsize="32" type="int32"/>
    <reg name="fop" bitsize="32" type="int32"/>
  </feature>
  <!-- For floats that are passed to a function or returned. -->
  <feature name="org.gnu.gdb.i386.sse">
    <reg name="xmm0" bitsize="128" type="uint128"/>
    <reg name="xmm1" bitsize="128" type="uint128"/>
    <reg name="xmm2" bitsize="128" type="uint128"/>
    <reg name="xmm3" bitsize="128" type="uint128"/>
    <reg name="xmm4" bitsize="128" type="uint128"/>
    <reg name="xmm5" bitsize="128" type="uint128"/>
    <reg name="xmm6" bitsize="128" type="uint128"/>
    <reg name="xmm7" bitsize="128" type="uint128"/>
    <reg name="xmm8" bitsize="128" type="uint128"/>
    <reg name="xmm9" bitsize="128" type="uint128"/>
    <reg name="xmm10" bitsize="128" type="uint128"/>
    <reg name="xmm11" bitsize="128" type="uint128"/>
    <reg name="xmm12" bitsize="128" type="uint128"/>
    <reg name="xmm13" bitsize="128" type="uint128"/>
    <reg name="xmm14" bitsize="128" type="uint128"/>
    <reg name="xmm15" bitsize="128" type="uint128"/>
    <reg name="mxcsr" bitsize="32" type="int32"/>
  </feature>
  <feature name="org.wavestub.amdgpu.wave">
    <flags id="{state}_bits" size="4">{fields}</flags>
    <vector id="lanes_u" type="uint32" count="{lanes}"/>
    <vector id="lanes_i" type="int32" count="{lanes}"/>
    <vector id="lanes_f" type="ieee_single" count="{lanes}"/>
    <union id="lanes">
      <field name="u" type="lanes_u"/>
      <field name="i" type="lanes_i"/>
      <field name="f" type="lanes_f"/>
    </union>
    <struct id="work_item_position">
      <field name="x" type="uint32"/><field name="y" type="uint32"/><field name="z" type="uint32"/>
    </struct>
    <struct id="wave_position">
      <field name="x" type="uint32"/><field name="y" type="uint32"/><field name="z" type="uint32"/>
      <field name="wave" type="uint32"/>
    </struct>
    <reg name="lane" regnum="57" bitsize="32" type="uint32"/>
    <reg name="_lane" regnum="58" bitsize="32" type="uint32"/>
    <reg name="{scalar}" regnum="{number}" bitsize="{bits}" type="uint{bits}"/>
    <reg name="{state}" regnum="{number}" bitsize="32" type="{state}_bits"/>
    <reg name="{sgpr}" regnum="{number}" bitsize="32" type="uint32"/>
    <reg name="{ttmp}" regnum="{number}" bitsize="32" type="uint32"/>
    <reg name="{vector}" regnum="{number}" bitsize="{bits}" type="lanes" group="vector"/>
    <reg name="{position}" regnum="{number}" bitsize="{bits}" type="{fields}" save-restore="no"/>
    <reg name="{count}" regnum="{number}" bitsize="32" type="uint32" save-restore="no"/>
  </feature>
</target>
