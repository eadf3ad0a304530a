<?xml version="1.0"?>
<!-- What lldb is served. src/server/rsp/description.rs fills in the braces from regdb/. -->
<target version="1.0">
  <feature name="org.wavestub.amdgpu.wave">
    <flags id="{state}_bits" size="4">{fields}</flags>
    <!-- A plain `register read` prints the first group. -->
    <reg name="pc" altname="rip" regnum="16" bitsize="64" group="wave" generic="pc" dwarf_regnum="16" ehframe_regnum="16"/>
    <reg name="lane" altname="_lane" regnum="57" bitsize="32" group="wave" dwarf_regnum="200" ehframe_regnum="200"/>
    <reg name="{scalar}" regnum="{number}" bitsize="{bits}" group="wave"/>
    <reg name="{state}" regnum="{number}" bitsize="32" group="state" type="{state}_bits" encoding="uint" format="hex"/>
    <reg name="{sgpr}" regnum="{number}" bitsize="32" group="scalar"/>
    <reg name="{ttmp}" regnum="{number}" bitsize="32" group="trap"/>
    <reg name="{vector}" regnum="{number}" bitsize="{bits}" group="vector" encoding="vector" format="vector-uint32"/>
    <reg name="{position}" regnum="{number}" bitsize="{bits}" group="position" encoding="vector" format="vector-uint32"/>
    <reg name="{count}" regnum="{number}" bitsize="32" group="position"/>
    <!-- The x86-64 registers that the symbol files are based on. -->
    <reg name="rax" regnum="0" bitsize="64" group="carrier" dwarf_regnum="0" ehframe_regnum="0"/>
    <reg name="rbx" regnum="1" bitsize="64" group="carrier" dwarf_regnum="3" ehframe_regnum="3"/>
    <reg name="rsp" regnum="7" bitsize="64" group="carrier" generic="sp" dwarf_regnum="7" ehframe_regnum="7"/>
    <reg name="r12" regnum="12" bitsize="64" group="carrier" dwarf_regnum="12" ehframe_regnum="12"/>
    <reg name="xmm0" regnum="40" bitsize="128" group="carrier" encoding="vector" format="vector-uint8" dwarf_regnum="17"/>
    <reg name="rdx" regnum="3" bitsize="64" group="carrier" generic="arg3" dwarf_regnum="1" ehframe_regnum="1"/>
    <reg name="xmm1" regnum="41" bitsize="128" group="carrier" encoding="vector" format="vector-uint8" dwarf_regnum="18"/>
    <!-- The rest of what host threads have. -->
    <reg name="rcx" regnum="2" bitsize="64" group="host" generic="arg4" dwarf_regnum="2" ehframe_regnum="2"/>
    <reg name="rsi" regnum="4" bitsize="64" group="host" generic="arg2" dwarf_regnum="4" ehframe_regnum="4"/>
    <reg name="rdi" regnum="5" bitsize="64" group="host" generic="arg1" dwarf_regnum="5" ehframe_regnum="5"/>
    <reg name="rbp" regnum="6" bitsize="64" group="host" generic="fp" dwarf_regnum="6" ehframe_regnum="6"/>
    <reg name="r8" regnum="8" bitsize="64" group="host" generic="arg5" dwarf_regnum="8" ehframe_regnum="8"/>
    <reg name="r9" regnum="9" bitsize="64" group="host" generic="arg6" dwarf_regnum="9" ehframe_regnum="9"/>
    <reg name="r10" regnum="10" bitsize="64" group="host" dwarf_regnum="10" ehframe_regnum="10"/>
    <reg name="r11" regnum="11" bitsize="64" group="host" dwarf_regnum="11" ehframe_regnum="11"/>
    <reg name="r13" regnum="13" bitsize="64" group="host" dwarf_regnum="13" ehframe_regnum="13"/>
    <reg name="r14" regnum="14" bitsize="64" group="host" dwarf_regnum="14" ehframe_regnum="14"/>
    <reg name="r15" regnum="15" bitsize="64" group="host" dwarf_regnum="15" ehframe_regnum="15"/>
    <reg name="rflags" regnum="17" bitsize="32" group="host" generic="flags"/>
    <reg name="xmm2" regnum="42" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="19"/>
    <reg name="xmm3" regnum="43" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="20"/>
    <reg name="xmm4" regnum="44" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="21"/>
    <reg name="xmm5" regnum="45" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="22"/>
    <reg name="xmm6" regnum="46" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="23"/>
    <reg name="xmm7" regnum="47" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="24"/>
    <reg name="xmm8" regnum="48" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="25"/>
    <reg name="xmm9" regnum="49" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="26"/>
    <reg name="xmm10" regnum="50" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="27"/>
    <reg name="xmm11" regnum="51" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="28"/>
    <reg name="xmm12" regnum="52" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="29"/>
    <reg name="xmm13" regnum="53" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="30"/>
    <reg name="xmm14" regnum="54" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="31"/>
    <reg name="xmm15" regnum="55" bitsize="128" group="host" encoding="vector" format="vector-uint8" dwarf_regnum="32"/>
  </feature>
</target>
