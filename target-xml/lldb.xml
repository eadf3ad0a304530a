<?xml version="1.0"?>
<!-- What lldb is served. src/server/rsp/description.rs fills in the braces from regdb/. -->
<target version="1.0">
  <feature name="org.wavestub.amdgpu.wave">
    <flags id="{state}_bits" size="4">{fields}</flags>
    <!-- A plain `register read` prints the first group. -->
    <reg name="pc" regnum="16" bitsize="64" group="wave" generic="pc" dwarf_regnum="16" ehframe_regnum="16"/>
    <reg name="lane" altname="_lane" regnum="57" bitsize="32" group="wave" dwarf_regnum="200" ehframe_regnum="200"/>
    <reg name="{scalar}" regnum="{number}" bitsize="{bits}" group="wave"/>
    <reg name="{state}" regnum="{number}" bitsize="32" group="state" type="{state}_bits" encoding="uint" format="hex"/>
    <reg name="{sgpr}" regnum="{number}" bitsize="32" group="scalar"/>
    <reg name="{ttmp}" regnum="{number}" bitsize="32" group="trap"/>
    <reg name="{vector}" regnum="{number}" bitsize="{bits}" group="vector" encoding="vector" format="vector-uint32"/>
    <!-- The x86-64 registers that the symbol files are based on. -->
    <reg name="rax" regnum="0" bitsize="64" group="carrier" dwarf_regnum="0" ehframe_regnum="0"/>
    <reg name="rbx" regnum="1" bitsize="64" group="carrier" dwarf_regnum="3" ehframe_regnum="3"/>
    <reg name="rsp" regnum="7" bitsize="64" group="carrier" generic="sp" dwarf_regnum="7" ehframe_regnum="7"/>
    <reg name="r12" regnum="12" bitsize="64" group="carrier" dwarf_regnum="12" ehframe_regnum="12"/>
    <reg name="xmm0" regnum="40" bitsize="128" group="carrier" encoding="vector" format="vector-uint8"/>
  </feature>
</target>
