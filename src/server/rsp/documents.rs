//! The documents that clients read in parts with `qXfer`.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::description::describe;
use super::framing::{MAX_PACKET, escape};
use super::packet::Document;
use super::stub::Stub;
use crate::control::Report;
use crate::model::{Reason, Result};
use crate::source::view::Library;

/// The document that is being read. It is written once, so that its parts fit together.
#[derive(Default)]
pub struct Transfer(Option<(Document, Vec<u8>)>);

impl Transfer {
    pub fn read(&mut self, stub: &mut Stub, document: Document, offset: u64, length: u64) -> Result<Vec<u8>> {
        let bytes = match self.0.take() {
            Some((current, bytes)) if current == document && offset > 0 => bytes,
            _ => write(stub, document)?,
        };
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        // Escapes can double the reply.
        let part = &rest[..rest.len().min(length as usize).min(MAX_PACKET / 2 - 16)];
        let reply = [if part.len() == rest.len() { b"l" } else { b"m" }, &escape(part)[..]].concat();
        self.0 = Some((document, bytes));
        Ok(reply)
    }
}

fn write(stub: &mut Stub, document: Document) -> Result<Vec<u8>> {
    let name = |library: &Library| xml_text(&library.path.to_string_lossy());
    let text = match document {
        Document::Executable => return Ok(stub.files()[0].path.as_os_str().as_bytes().into()),
        Document::Description => {
            let (client, has_host) = (stub.debugger.client(), stub.debugger.host.is_some());
            stub.client.described_lanes = stub.debugger.max_lanes()?;
            describe(stub.debugger.gpu().chip(), stub.client.described_lanes, client, has_host)
        }
        Document::Threads => threads(stub),
        Document::Libraries => {
            let entries = stub.files().into_iter().skip(1).map(|library| {
                format!(
                    r#"<library name="{}"><segment address="{:#x}"/></library>"#,
                    name(&library),
                    library.address
                )
            });
            format!("<library-list>{}</library-list>", String::from_iter(entries))
        }
        // lldb never asks for the executable, so it is listed here.
        Document::LibrariesSvr4 => {
            let entries = stub.files().into_iter().map(|library| {
                let library = as_shared_object(&library, &stub.debugger.view.main().path).unwrap_or(library);
                format!(
                    r#"<library name="{}" lm="0x0" l_addr="{:#x}" l_ld="0x0"/>"#,
                    name(&library),
                    library.load_bias
                )
            });
            format!(r#"<library-list-svr4 version="1.0">{}</library-list-svr4>"#, String::from_iter(entries))
        }
    };
    Ok(text.into())
}

/// lldb forgets where the other files are loaded when it meets an executable with a fixed address among them. It
/// gets a copy that calls itself a shared object, beside our symbol file `ours`. `None` if there is no need.
fn as_shared_object(library: &Library, ours: &Path) -> Option<Library> {
    const E_TYPE: usize = 16;
    let path = ours.with_file_name(format!("{}.host", library.path.file_name()?.display()));
    if library.load_bias != 0 || library.path.parent() == ours.parent() {
        return None;
    }
    if !path.exists() {
        let mut bytes = std::fs::read(&library.path).ok()?;
        *bytes.get_mut(E_TYPE)? = object::elf::ET_DYN.0 as u8;
        std::fs::write(&path, bytes)
            .inspect_err(|error| log::warn!("cannot write {}: {error}", path.display()))
            .ok()?;
    }
    Some(Library { path, ..*library })
}

fn threads(stub: &mut Stub) -> String {
    if let Report::Stopped(wave, _) = stub.report {
        stub.client.unoffered_lanes |= stub.debugger.close_offer(wave);
    }
    // gdb parses the whole list at every stop, which is most of what a step costs. So the list that ends a step
    // names only the stepped wave. gdb asks again before it shows any other.
    let ends_step = stub.client.features.is_gdb
        && stub.client.command_in_progress.is_some()
        && matches!(&stub.report, Report::Stopped(_, stop) if stop.reason == Reason::Step);
    stub.end_command();
    let mut xml = String::from("<threads>");
    for thread in stub.threads() {
        if ends_step && thread != stub.selection.general {
            let _ = write!(xml, r#"<thread id="{}"/>"#, stub.spell(thread));
            continue;
        }
        let (name, remark) = stub.title(thread);
        let _ = write!(xml, r#"<thread id="{}" name="{}""#, stub.spell(thread), xml_text(&name));
        xml += &remark.map_or("/>".into(), |remark| format!(">{}</thread>", xml_text(&remark)));
    }
    xml + "</threads>"
}

fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
