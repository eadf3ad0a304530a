//! What `--arg file:PATH` finds in a file: an array, or plain bytes.

use std::io::BufReader;
use std::path::Path;

use anyhow::{bail, ensure};
use zip::ZipArchive;

use super::npy::Array;
use crate::file::{Contents, Input, npy};

const ZIP: &[u8] = b"PK\x03\x04";
const EMPTY_ZIP: &[u8] = b"PK\x05\x06";

/// Containers whose bytes are surely not what the kernel expects: where the magic number is, it, and the name.
const FOREIGN: [(usize, &[u8], &str); 8] = [
    (257, b"ustar", "a tar archive"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4"),
    (0, b"\x5d\0\0\x80\0\xff\xff\xff\xff\xff\xff\xff\xff", "compressed with lzma"),
    (0, b"\x89HDF\r\n", "an HDF5 file"),
    (0, b"MATLAB 5.0 MAT", "a MATLAB file"),
    (4, b"\0\0\0\0{\"", "a safetensors file"),
    (0, b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a file from torch.save"),
];
const REMEDY: &str = "save the one array with numpy.save, or pass these very bytes with raw:PATH";

pub enum Buffer {
    Array(Array),
    Bytes(Contents),
}

impl Buffer {
    /// `member` names one array of an `.npz` archive.
    pub fn open(path: &Path, member: Option<&str>) -> anyhow::Result<Self> {
        let mut input = Input::open(path)?;
        let (head, contents) = (input.head().to_vec(), input.contents()?);
        let is_named = |extensions: &[&str]| has_extension(path, extensions);
        if head.starts_with(ZIP) || head.starts_with(EMPTY_ZIP) || is_named(&["npz"]) {
            return Array::read(&npz_member(&contents, member)?).map(Self::Array);
        }
        if head.starts_with(npy::MAGIC) || is_named(&["npy"]) {
            return Array::read(&contents).map(Self::Array);
        }
        let foreign =
            FOREIGN.iter().find(|(at, magic, _)| head.get(*at..).is_some_and(|it| it.starts_with(magic)));
        if let Some((_, _, what)) = foreign {
            bail!("it is {what}: {REMEDY}");
        }
        ensure!(
            !is_named(&["lzma", "lz", "br", "Z"]),
            "it is compressed in a way that is not unpacked: {REMEDY}"
        );
        ensure!(!is_named(&["pkl", "pickle"]), "it is a pickle: {REMEDY}");
        Ok(Self::Bytes(contents))
    }

    pub fn open_raw(path: &Path) -> anyhow::Result<Self> {
        Ok(Self::Bytes(Input::open_raw(path)?.contents()?))
    }

    pub fn data(&self) -> &Contents {
        match self {
            Self::Array(array) => &array.data,
            Self::Bytes(contents) => contents,
        }
    }
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// The `.npy` file of the array `wanted`, or of the only one.
fn npz_member(archive: &Contents, wanted: Option<&str>) -> anyhow::Result<Contents> {
    let damaged = |error| anyhow::anyhow!("the zip archive cannot be read ({error}): {REMEDY}");
    let mut archive = ZipArchive::new(BufReader::new(archive.reader())).map_err(damaged)?;
    let names = archive.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_owned()));
    let names = Vec::from_iter(names);
    let name = match (wanted, &names[..]) {
        (_, []) => bail!("it is a zip archive with no .npy array in it: {REMEDY}"),
        (None, [only]) => only,
        (Some(wanted), _) if names.iter().any(|name| name == wanted) => wanted,
        _ => bail!(
            "the archive holds the arrays {}: choose one, as in file:PATH.npz:{}",
            names.join(", "),
            names[0]
        ),
    };
    let member = archive.by_name(&format!("{name}.npy")).map_err(damaged)?;
    Ok(Input::from_reader(name, member)?.contents()?)
}
