//! Buffer, image and sampler descriptors, put into words with the fields of `regdb/`.

use std::fmt;
use std::ops::Range;

use crate::amdgpu::buffer;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::{Field, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Buffer,
    Image,
    Sampler,
}

/// The values of an image's TYPE from here up are images.
const FIRST_IMAGE_TYPE: u32 = 8;
const IMAGE_ALIGNMENT: u64 = 256;

/// `Display` gives one line.
pub struct Descriptor {
    chip: &'static Chip,
    kind: Kind,
    words: Vec<(&'static Register, u32)>,
}

impl Kind {
    /// What the fourth word's TYPE says. A sampler has no such mark.
    pub fn guess(chip: &'static Chip, words: &[u32]) -> Self {
        let image = Descriptor::new(chip, Self::Image, words.to_vec());
        if image.is_some_and(|image| image.get("TYPE") >= FIRST_IMAGE_TYPE) {
            Self::Image
        } else {
            Self::Buffer
        }
    }

    pub fn dwords(self) -> usize {
        if self == Self::Image { 8 } else { 4 }
    }
}

impl Descriptor {
    /// `None` with fewer than four words, or if the chip's descriptors are unknown.
    pub fn new(chip: &'static Chip, kind: Kind, words: Vec<u32>) -> Option<Self> {
        let name = match kind {
            Kind::Buffer => "SQ_BUF_RSRC_WORD",
            Kind::Image => "SQ_IMG_RSRC_WORD",
            Kind::Sampler => "SQ_IMG_SAMP_WORD",
        };
        let registers = (0..).map_while(|index| chip.registers().register(&format!("{name}{index}")));
        let words: Vec<_> = registers.zip(words).collect();
        (words.len() >= 4).then_some(Self { chip, kind, words })
    }

    /// Every field of every word.
    pub fn fields(&self) -> String {
        let word = |(register, value): &(&Register, u32)| {
            let fields: String = register.decode(*value).lines().map(|line| format!("  {line}\n")).collect();
            format!("{} = {value:#010x}\n{fields}", register.name)
        };
        self.words.iter().map(word).collect()
    }

    fn find(&self, name: &str) -> Option<(&'static Field, u32)> {
        self.words
            .iter()
            .find_map(|(register, word)| Some((register.field(name)?, register.get(*word, name)?)))
    }

    /// Zero if this generation lacks the field.
    fn get(&self, name: &str) -> u32 {
        self.find(name).map_or(0, |(_, value)| value)
    }

    /// A field's value by its name, without what all its names start with.
    fn named(&self, name: &str) -> Option<String> {
        let (field, value) = self.find(name)?;
        let prefixes = ["_FORMAT_", "_FMT_", "SQ_RSRC_IMG_", "_FILTER_", "SQ_TEX_"];
        let short = |name: &str| {
            prefixes
                .iter()
                .find_map(|prefix| name.split_once(prefix))
                .map_or(name, |(_, rest)| rest)
                .to_owned()
        };
        Some(field.name_of(value).map_or_else(|| value.to_string(), short))
    }

    fn format(&self) -> String {
        let parts = ["FORMAT", "DATA_FORMAT", "NUM_FORMAT"].into_iter().filter_map(|name| self.named(name));
        parts.collect::<Vec<_>>().join("_")
    }

    fn image_size(&self) -> [u64; 3] {
        let low_bits = self.find("WIDTH_LO").map_or(0, |(field, _)| field.mask().count_ones());
        let width = self.get("WIDTH") | self.get("WIDTH_LO") | self.get("WIDTH_HI") << low_bits;
        // For a plain 2D image, DEPTH may hold the pitch.
        let layered = self
            .named("TYPE")
            .is_some_and(|name| ["3D", "CUBE", "ARRAY"].iter().any(|it| name.ends_with(it)));
        [width, self.get("HEIGHT"), if layered { self.get("DEPTH") } else { 0 }]
            .map(|last| u64::from(last) + 1)
    }

    fn image_base(&self) -> u64 {
        (u64::from(self.get("BASE_ADDRESS_HI")) << 32 | u64::from(self.get("BASE_ADDRESS"))) * IMAGE_ALIGNMENT
    }

    fn buffer(&self) -> Option<buffer::Descriptor> {
        Some(buffer::Layout::new(self.chip)?.read(std::array::from_fn(|index| self.words[index].1)))
    }

    /// The memory that it can reach. For an image this is a generous guess: 16 bytes a texel, and as much
    /// again for mip levels and tiling.
    pub fn reach(&self) -> Option<Range<u64>> {
        let (base, bytes) = match self.kind {
            Kind::Buffer => {
                self.buffer().map(|it| (it.base, u64::from(it.records) * u64::from(it.stride.max(1))))?
            }
            Kind::Image => (self.image_base(), self.image_size().iter().product::<u64>() * 32),
            Kind::Sampler => return None,
        };
        Some(base..base + bytes)
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |name| self.named(name).unwrap_or_default();
        match (self.kind, self.buffer()) {
            (Kind::Sampler, _) => write!(
                f,
                "sampler, min {}, mag {}, mip {}, addressing {}/{}/{}",
                named("XY_MIN_FILTER"),
                named("XY_MAG_FILTER"),
                named("MIP_FILTER"),
                named("CLAMP_X"),
                named("CLAMP_Y"),
                named("CLAMP_Z")
            ),
            _ if self.words.iter().all(|&(_, word)| word == 0) => f.write_str("null descriptor"),
            (Kind::Buffer, Some(buffer)) if self.get("TYPE") == 0 => {
                write!(f, "buffer at {:#x}, ", buffer.base)?;
                match buffer.stride {
                    0 => write!(f, "{} bytes", buffer.records)?,
                    stride => write!(f, "{} records, stride {stride}", buffer.records)?,
                }
                write!(
                    f,
                    ", format {}{}",
                    self.format(),
                    if buffer.swizzle.is_some() { ", swizzled" } else { "" }
                )
            }
            (Kind::Buffer, _) => write!(f, "not a buffer descriptor: its TYPE is {}", self.get("TYPE")),
            (Kind::Image, _) if self.get("TYPE") < FIRST_IMAGE_TYPE => {
                write!(f, "not an image descriptor: its TYPE is {}", self.get("TYPE"))
            }
            (Kind::Image, _) => {
                let [width, height, depth] = self.image_size();
                let depth = if depth > 1 { format!("x{depth}") } else { String::new() };
                let (kind, base, format) = (named("TYPE"), self.image_base(), self.format());
                write!(f, "{kind} image at {base:#x}, {width}x{height}{depth}, format {format}")
            }
        }
    }
}
