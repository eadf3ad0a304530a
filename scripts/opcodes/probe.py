"""Learns one family's opcodes: finds a valid instruction for each, then changes a field at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from formats import Format, formats_of
from llvm import CPUS, Code, commands, disassemble, sibling_command, split
from names import operand_type

VGPR, AGPR = 256, 768
# Aligned for the widest operand.
REGISTER = 32

# The fields that can hold a register, with its role. Where two explain an operand, the first wins.
REGISTERS = {
    "matrix_d": "dst", "vdst": "dst", "adst": "dst", "sdst": "dst", "carry": "carry",
    "matrix_a": "src", "matrix_b": "src", "matrix_c": "src",
    "src0": "src", "asrc0": "src", "src1": "src", "src2": "src", "ssrc2": "src", "src3": "src",
    "group0": "src", "group1": "src", "group2": "src", "group3": "src",
    "vaddr": "address", "sbase": "base", "saddr": "base",
    "srsrc": "resource", "ssamp": "sampler", "soffset": "offset",
    "sdata": "data", "vdata": "data", "vdata1": "data1",
}  # fmt: skip
IMMEDIATES = ["simm16", "imm8", "offset", "attr", "param", "target"]
# In the order that LLVM prints them.
MODIFIERS = [
    "neg", "abs", "sext", "format", "idxen", "offen", "offset", "offset0", "offset1", "gds", "dmask", "dim",
    "unorm", "scale_offset", "glc", "sc0", "slc", "nt", "dlc", "scc", "sc1", "th", "scope", "nv",
    "lds", "r128", "a16", "tfe",
    "lwe", "da", "d16", "high", "bitop3", "op_sel", "op_sel_hi", "index_key",
    "matrix_a_fmt", "matrix_b_fmt", "matrix_a_scale", "matrix_b_scale", "matrix_a_scale_fmt",
    "matrix_b_scale_fmt", "matrix_a_reuse", "matrix_b_reuse", "scale_sel", "neg_lo", "neg_hi", "cbsz",
    "abid", "blgp", "neg_matrix", "byte_sel", "src_byte_sel", "clamp", "omod", "wait_exp", "wait_vdst",
    "wait_va_vdst", "wait_vm_vsrc", "done", "compr", "vm", "row_en",
]  # fmt: skip
FIRST_MODIFIERS = {"buffer_store_lds": ["offset", "lds"], "v_interp_p.*_f16_f32": ["clamp"]}
# The table says `cache` for whichever of these a family has.
CACHE = {"glc", "sc0", "slc", "nt", "dlc", "scc", "sc1", "th", "scope", "nv"}
# How a modifier shows in the text, where that is not its name.
SIGNS = {
    "neg": r" -[|\w]|neg\(",
    "abs": r"\|",
    "omod": r" mul:",
    "neg_matrix": r" neg:",
    "src_byte_sel": " byte_sel",
}
# Immediates with a syntax of their own, by mnemonic.
STYLES = {
    r"s_waitcnt$": "waitcnt",
    r"s_waitcnt_depctr|s_wait_alu": "depctr",
    r"s_delay_alu": "delay",
    r"s_[gs]etreg": "hwreg",
    r"s_sendmsg": "sendmsg",
    r"s_set_gpr_idx_(on|mode)": "gpr_idx",
    r"s_version": "version",
    r"s_branch|s_cbranch|s_call|s_subvector_loop": "branch",
    r"s_endpgm$": "optional",
}

# Field values to try in turn until LLVM takes the opcode. Unused fields must often be clear. A seed is for
# the formats that have its first field.
SOURCES = [
    {"src0": a, "src1": b, "src2": c}
    for a, b, c in [
        (VGPR, VGPR, VGPR),
        (VGPR, VGPR, 0),
        (VGPR, 0, 0),
        (0, 0, 0),
        (0, VGPR, 0),
        (0, VGPR, VGPR),
    ]
]
FLAT = [{"returns": returns, "saddr": saddr, "sve": 1} for saddr in (0, 124, 125, 127) for returns in (1, 0)]
IMAGE = [{"dmask": 1}, {"dmask": 3}, {"dmask": 15, "unorm": 1, "r128": 1}]
BUFFER = [{"offen": 1, "returns": 1}, {"offen": 1}, {}, {"lds": 1}]
SEEDS: dict[str, list[dict[str, int]]] = {
    "SMEM": [{"soe": 1, "imm": 1}, {}],
    "VOP1": [{"src0": VGPR}, {}],
    "VOP3": [*SOURCES, {"src0": VGPR, "src1": VGPR, "sdst": 126}],
    "VOP3P": [sources | {"op_sel_hi": high} for high in (0, 7, 4, 3) for sources in SOURCES[:4]],
    "VINTERP": SOURCES,
    "VOPD": [{"src0": VGPR}],
    "VOPDY": [{"src0": VGPR}],
    "VOPD3": [{"src0": VGPR}],
    "VOPD3Y": [{"src0": VGPR}],
    "TENSOR": [{"vaddr4": 124}],
    "EXP": [{"en": 15}],
    "DS": [{}, {"gds": 1}],
    "MUBUF": BUFFER, "MTBUF": BUFFER,
    "MIMG": IMAGE, "VIMAGE": IMAGE, "VSAMPLE": IMAGE,
    "FLAT": FLAT, "GLOBAL": FLAT, "SCRATCH": FLAT,
}  # fmt: skip
EXTENSIONS = {
    **dict.fromkeys(["VOP1", "VOP2", "VOPC"], ("sdwa", "dpp", "dpp8")),
    **dict.fromkeys(["VOP3", "VOP3P"], ("vop3_dpp", "vop3_dpp8")),
}
# 64-bit DPP has only row_newbcast.
DPP_CONTROLS = [0, 0x151]


@dataclass
class Row:
    mnemonic: str
    number: int
    # The format, then operands, modifiers and extensions.
    signature: str


class Opcode:
    """One opcode, and an instruction that LLVM takes for it."""

    def __init__(self, form: Format, number: int, word: int, extensions: list[Format]) -> None:
        self.form, self.number, self.word, self.extensions = form, number, word, extensions
        self.texts: dict[Code, str] = {}
        # Only matrices change their width with the wave's size.
        self.wave64: Opcode | None = None

    def changed(self, name: str, value: int) -> Code:
        return self.form.fields[name].set(self.word, value), self.form.dwords

    def register_probes(self, name: str) -> list[Code]:
        return [self.changed(name, value) for value in (AGPR + REGISTER, REGISTER)]

    def modifier_probes(self, name: str) -> list[Code]:
        bits = self.form.fields[name]
        flips = range(min(bits.width, 4) if re.match("neg|abs|sext|op_sel|th", name) else 1)
        return [self.changed(name, bits.get(self.word) ^ 1 << bit) for bit in flips]

    def extension_probes(self, extension: Format) -> list[Code]:
        word = self.form.set(self.word, src0=extension.selectors[0])
        word = extension.set(word, src0=VGPR, dst_sel=0 if self.form.name == "VOPC" else 6, src0_sel=6)
        return [(extension.set(word, dpp_ctrl=control), extension.dwords) for control in DPP_CONTROLS]

    def present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.form.fields]

    def probes(self) -> Iterator[Code]:
        yield self.word, self.form.dwords
        for name in self.present(REGISTERS):
            yield from self.register_probes(name)
        for name in self.present(IMMEDIATES):
            yield self.changed(name, 1)
        for name in self.present(MODIFIERS):
            yield from self.modifier_probes(name)
        for extension in self.extensions:
            yield from self.extension_probes(extension)

    def text(self, code: Code) -> str:
        return self.texts[code].split(" :: ")[-1 if self.form.name.endswith("Y") else 0]

    def row(self) -> Row:
        text = self.text((self.word, self.form.dwords))
        mnemonic, operands, _ = split(text)
        parts = [
            self.form.name,
            *self.operands(mnemonic, operands),
            "|",
            *dict.fromkeys((self.wave64 or self).modifiers(text)),
        ]
        if re.search(r"v\d+\.l", text):
            parts.append("true16")
        for extension in self.extensions if operands else []:
            if extended := next(filter(None, map(self.text, self.extension_probes(extension))), None):
                suffix = split(extended)[0].removeprefix(bare(mnemonic))
                parts += ["dst_sel"] * ("dst_sel" in extended) + [f"+{extension.name}={suffix}"]
        return Row(mnemonic, self.number, " ".join(parts).removesuffix(" |"))

    def modifiers(self, text: str) -> Iterator[str]:
        mnemonic = split(text)[0]
        first = next((names for prefix, names in FIRST_MODIFIERS.items() if re.match(prefix, mnemonic)), [])
        for name in self.present(first + MODIFIERS):
            texts = [text, *map(self.text, self.modifier_probes(name))]
            sign = SIGNS.get(name, rf" {name}\b")
            # v_cvt_sr picks a byte of its destination, and v_cvt_f32 one of its source.
            misplaced = "byte_sel" in name and (name == "byte_sel") != ("_sr_" in mnemonic)
            if not misplaced and any(
                re.search(sign, other) for other in texts if other.startswith(mnemonic + " ")
            ):
                yield "cache" if name in CACHE else name + self.list_order(name, sign)

    def list_order(self, name: str, sign: str) -> str:
        """For a modifier such as `op_sel:[0,0,1]`, the bit behind each entry: `=013`.

        For one that shows on an operand, the bits that do.
        """
        if name in ("neg", "abs", "sext"):
            probes = enumerate(self.modifier_probes(name))
            return "=" + "".join(str(bit) for bit, probe in probes if re.search(sign, self.text(probe)))
        order: dict[int, str] = {}
        for bit, probe in enumerate(self.modifier_probes(name)):
            if match := re.search(rf"(?:{sign}):?\[([01,]+)\]", self.text(probe)):
                entries = match[1].split(",")
                order = dict.fromkeys(range(len(entries)), "-") | order
                flipped = str(self.form.fields[name].get(probe[0]) >> bit & 1)
                if entries.count(flipped) == 1:
                    order[entries.index(flipped)] = str(bit)
        return "=" + "".join(order.values()) if order else ""

    def register_fields(self, mnemonic: str, operands: list[str]) -> dict[int, tuple[str, int]]:
        """The field and the dwords of each register operand, by position."""
        found: dict[int, tuple[str, int]] = {}
        for name in self.present(REGISTERS):
            if name.startswith("matrix") and "mfma" not in mnemonic:
                continue
            for probe in self.register_probes(name):
                code = self.form.fields[name].get(probe[0])
                bank = "s" if not code & VGPR else "a" if code >= AGPR else "v"
                if bank == "s" and name.startswith(("matrix", "asrc")):
                    continue
                for position, operand in enumerate(split(self.text(probe))[1][: len(operands)]):
                    if match := re.match(rf"\[?{bank}\[?{REGISTER}(?::(\d+))?\b", operand):
                        found.setdefault(position, (name, int(match[1] or REGISTER) - REGISTER + 1))
        return found

    def immediate(self, mnemonic: str, position: int, operand: str) -> str | None:
        """The field and style of an operand that is no register."""
        for name in self.present(IMMEDIATES):
            changed = split(self.text(self.changed(name, 1)))[1][position:]
            # s_waitcnt's one operand is several words.
            if changed and (changed[0] != operand or self.form.name == "SOPP"):
                styles = (style for pattern, style in STYLES.items() if re.match(pattern, mnemonic))
                number = "hex" if changed[0] == "0x1" else "number"
                return f"#{name}:{name if name in ('attr', 'param', 'target') else next(styles, number)}"
        return None

    def operands(self, mnemonic: str, operands: list[str]) -> list[str]:
        if self.form.name == "SOPP":
            return list(filter(None, [self.immediate(mnemonic, 0, "".join(operands[:1]))]))
        registers = self.register_fields(mnemonic, operands)
        wave64 = self.wave64.register_fields(mnemonic, operands) if self.wave64 else {}
        specs: list[str] = []
        sources = 0
        for position, operand in enumerate(operands):
            if position in registers:
                name, dwords = registers[position]
                role = register_role(mnemonic, name)
            elif operand in ("vcc", "vcc_lo"):
                name, dwords, role = "vcc", 1, "src" if sources else "carry" if position else "dst"
            elif operand == "off":
                name, dwords, role = (
                    ("vaddr", 1, "address") if "saddr" in dict(registers.values()) else ("saddr", 2, "base")
                )
            elif immediate := self.immediate(mnemonic, position, operand):
                specs.append(immediate)
                continue
            elif operand.startswith("0x"):
                name, dwords, role = "literal", 2 if mnemonic.endswith("_f64") else 1, "src"
            else:
                raise SystemExit(f"no field explains {operand} in {mnemonic} {', '.join(operands)}")
            if role == "src":
                role, sources = f"src{sources}", sources + 1
            source = "" if role == name else f"={name}"
            narrower = f"/{wave64[position][1]}" if wave64.get(position, (name, dwords))[1] != dwords else ""
            specs.append(f"{role}{source}:{operand_type(mnemonic, role, dwords)}{narrower}")
        return specs + hidden_operands(mnemonic, specs)


def bare(mnemonic: str) -> str:
    return re.sub(r"_e(32|64)$", "", mnemonic)


def register_role(mnemonic: str, field: str) -> str:
    if field == "sdst" and re.match(r"s_cmpk|s_setreg|s_cbranch|s_waitcnt", mnemonic):
        return "src"
    if field == "vdst" and "_to_lds" in mnemonic:
        return "data"
    reads_memory = re.match(r"(?!ds_).*(load|sample|gather|get_|intersect|time)", mnemonic)
    return "dst" if REGISTERS[field] == "data" and reads_memory else REGISTERS[field]


def hidden_operands(mnemonic: str, specs: list[str]) -> list[str]:
    """Operands that the text leaves out."""
    if re.match(r"[sv]_(dual_|pk_)?(f?mac_|dot\d(c|acc)_)", mnemonic):
        return [f"({specs[0].replace('dst', 'src2', 1)})"]
    if mnemonic.startswith("v_dual_cndmask") and len(specs) == 3:
        return ["(src2=vcc:mask)"]
    if "_atomic_" in mnemonic and specs[0].startswith("data="):
        field, _, kind = specs[0].removeprefix("data=").partition(":")
        dwords = int(kind.partition("x")[2] or 1) // (2 if "cmpswap" in mnemonic else 1)
        return [f"(dst={field}:{operand_type(mnemonic, 'dst', dwords)})"]
    return []


def candidates(form: Format, formats: dict[str, Format]) -> Iterator[tuple[int, list[int]]]:
    """Each opcode number of a format, with the instructions to try for it."""
    blank = form.blank()
    if form.name.startswith("VOPD"):
        # The other half is v_dual_mul_f32.
        x, y = formats[form.name.removesuffix("Y")], formats[form.name.removesuffix("Y") + "Y"]
        blank = y.set(x.set(x.blank(), op=3), op=3)
    elif not form.prefix:
        return
    longer = [other for other in formats.values() if len(other.prefix) > len(form.prefix or x.prefix)]
    seeds = [seed for seed in SEEDS.get(form.name, [{}]) if form.fields.keys() >= set(list(seed)[:1])]
    for number in range(1 << form.fields["op"].width if "op" in form.fields else 1):
        word = form.set(blank, op=number)
        if not any(other.matches(word) for other in longer):
            yield number, [form.set(word, **seed) for seed in seeds]


def rows_of(family: str) -> list[Row]:
    formats = formats_of(family)
    rows: list[Row] = []
    for command in commands(family):
        known = {(row.signature.split()[0], row.number) for row in rows}
        tries = [(form, *candidate) for form in formats.values() for candidate in candidates(form, formats)]
        tries = [(form, number, words) for form, number, words in tries if (form.name, number) not in known]
        texts = disassemble(command, ((word, form.dwords) for form, _, words in tries for word in words))
        opcodes = []
        for form, number, words in tries:
            extensions = [formats[name] for name in EXTENSIONS.get(form.name, []) if name in formats]
            if valid := [word for word in words if texts[word, form.dwords]]:
                opcodes.append(Opcode(form, number, valid[0], extensions))
        ask(command, opcodes)
        for opcode in opcodes:
            if family != "gfx1250" and re.search("wmma|_load_tr_", texts[opcode.word, opcode.form.dwords]):
                opcode.wave64 = Opcode(opcode.form, opcode.number, opcode.word, [])
        ask([*command, "-mattr=+wavefrontsize64"], [opcode.wave64 for opcode in opcodes if opcode.wave64])
        rows += [opcode.row() for opcode in opcodes]
    return rows


def lacking(chip: str, family: str) -> list[str]:
    """The mnemonics of a family that one of its chips does not have."""
    if chip == CPUS.get(family, family):
        return []
    formats = formats_of(family)
    codes = [
        (word, form.dwords)
        for form in formats.values()
        for _, words in candidates(form, formats)
        for word in words
    ]
    own, all_of_them = (
        {bare(split(text)[0]) for text in disassemble(sibling_command(name), codes).values()}
        for name in (chip, CPUS.get(family, family))
    )
    return sorted(all_of_them - own)


def ask(command: list[str], opcodes: list[Opcode]) -> None:
    texts = disassemble(command, (code for opcode in opcodes for code in opcode.probes()))
    for opcode in opcodes:
        opcode.texts = texts


def symbols_of(family: str, rows: list[Row]) -> list[Row]:
    """The names that LLVM gives to the values of some fields."""
    formats = formats_of(family)
    kinds = [
        (
            "register",
            "s_cmp_eq_u32",
            "src0",
            [
                *range(102, 128),
                *([230, 231] if family == "gfx1250" else []),
                *range(235, 240),
                *range(249, 254),
            ],
            r" (\w+),",
        ),
        ("hwreg", "s_getreg_b32", "simm16", range(64), r"HW_REG_(\w+)"),
        ("sendmsg", "s_sendmsg", "simm16", range(256 if "VOPD" in formats else 1024), r"\((MSG.*)\)"),
        ("version", "s_version", "simm16", range(256), r"(UC_\w+)"),
        ("format", "tbuffer_load_format_x", "format", range(128), r"format:(\[.*\])"),
        ("target", "exp(ort)?", "target", range(64), r"^\w+ (?!invalid)(\w+)"),
        ("dpp", "v_mov_b32_e32", "dpp_ctrl", range(0x100, 0x170), r"v0 ((?:row|wave)_\S+) row_mask"),
    ]
    wanted: list[tuple[str, int, str, Code]] = []
    for kind, mnemonic, field, values, pattern in kinds:
        for row in [row for row in rows if re.fullmatch(mnemonic, row.mnemonic)]:
            form = formats[row.signature.split()[0]]
            word = form.set(form.blank(), op=row.number)
            if kind == "dpp":
                word, form = form.set(word, src0=formats[kind].selectors[0]), formats[kind]
            wanted += [(kind, n, pattern, (form.fields[field].set(word, n), form.dwords)) for n in values]
    texts = disassemble(commands(family)[0], (code for *_, code in wanted))
    matches = ((kind, value, re.search(pattern, texts[code])) for kind, value, pattern, code in wanted)
    return [Row(match[1], value, f"symbols {kind}") for kind, value, match in matches if match]
