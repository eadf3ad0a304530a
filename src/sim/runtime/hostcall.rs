//! HIP's default `printf`, and the message of `assert`, in a launch that was saved from a program.
//!
//! A wave pushes a packet onto a stack in the runtime's buffer, and spins until the host has answered it. The sources
//! are `hostcall_impl.cl` and `services.cl` in ROCm's device libraries.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::printf;
use crate::amdgpu::object::CodeObject;
use crate::model::{Address, Error, Result, lanes_in};
use crate::sim::device::Device;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Buffer {
    headers: u64,
    payloads: u64,
    doorbell: u64,
    free_stack: u64,
    ready_stack: u64,
    /// The other bits of a packet's pointer are a tag.
    index_mask: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    next: u64,
    lanes: u64,
    service: u32,
    control: u32,
}

/// A lane's part of a packet: a descriptor, and up to seven words of a message.
type Slot = [u64; 8];

const READY: u32 = 1;
const PRINTF: u32 = 2;
/// The fields of a descriptor.
const BEGIN: u64 = 1;
const END: u64 = 2;
const LENGTH_SHIFT: u32 = 5;
const ID_SHIFT: u32 = 8;
/// More packets than any GPU has waves.
const MAX_PACKETS: usize = 1 << 16;
const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Hostcalls {
    buffers: Vec<u64>,
    /// Those that have not ended, by id.
    messages: BTreeMap<u64, Vec<u8>>,
    last_id: u64,
    /// Of all messages, and all that they have printed.
    bytes: usize,
    /// What is for standard output.
    pub printed: String,
}

impl Hostcalls {
    /// `objects` are the code objects, each after its load bias.
    pub fn find(device: &Device, objects: &[(u64, Arc<CodeObject>)]) -> Self {
        let buffers = device.dispatches().filter_map(|dispatch| {
            let packet = dispatch.registers.packet?;
            let kernel = objects
                .iter()
                .find_map(|(bias, object)| object.kernel_at(packet.entry.wrapping_sub(*bias)))?;
            let mut arguments = kernel.metadata.iter().flat_map(|metadata| &metadata.arguments);
            let argument = arguments.find(|argument| argument.value_kind == "hidden_hostcall_buffer")?;
            load(device, packet.kernarg.wrapping_add(argument.offset.into())).ok()
        });
        Self {
            buffers: buffers.filter(|&buffer| load::<Buffer>(device, buffer).is_ok()).collect(),
            ..Self::default()
        }
    }

    /// Answers every packet that is waiting.
    pub fn serve(&mut self, device: &mut Device) -> Result<()> {
        for address in self.buffers.clone() {
            let buffer: Buffer = load(device, address)?;
            let (mut next, mut packets) = (buffer.ready_stack, 0..MAX_PACKETS);
            if next != 0 {
                store(device, address, Buffer { ready_stack: 0, ..buffer })?;
            }
            while next != 0 && packets.next().is_some() {
                next = self.answer(device, &buffer, next & buffer.index_mask)?;
            }
        }
        Ok(())
    }

    /// Returns the pointer of the next packet.
    fn answer(&mut self, device: &mut Device, buffer: &Buffer, index: u64) -> Result<u64> {
        let element =
            |array: u64, index: u64, bytes: usize| array.wrapping_add(index.wrapping_mul(bytes as u64));
        let place = element(buffer.headers, index, size_of::<Header>());
        let header: Header = load(device, place)?;
        if header.service != PRINTF {
            let service = header.service;
            return Err(Error::Refused(format!(
                "the kernel calls the host's service {service}, as `malloc` does, and only `printf` is replayed: debug it under `exec`"
            )));
        }
        let payload = element(buffer.payloads, index, size_of::<[Slot; 64]>());
        for slot in lanes_in(header.lanes).map(|lane| element(payload, lane.into(), size_of::<Slot>())) {
            let reply = self.receive(load(device, slot)?)?;
            store(device, slot, reply)?;
        }
        store(device, place, Header { control: header.control & !READY, ..header }).map(|()| header.next)
    }

    /// The reply is the descriptor for the rest of the message, or at its end what `printf` returns.
    fn receive(&mut self, [descriptor, words @ ..]: Slot) -> Result<u64> {
        self.last_id += descriptor & BEGIN;
        let id = if descriptor & BEGIN != 0 { self.last_id } else { descriptor >> ID_SHIFT };
        let part = bytemuck::cast_slice(&words[..(descriptor >> LENGTH_SHIFT & 7) as usize]);
        self.bytes += size_of::<Slot>();
        if self.bytes > MAX_BYTES {
            return Err(Error::Input(format!(
                "the kernel prints more than the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        self.messages.entry(id).or_default().extend_from_slice(part);
        if descriptor & END == 0 {
            return Ok(id << ID_SHIFT | descriptor & 0xff & !BEGIN);
        }
        let (message, mut text) = (self.messages.remove(&id).unwrap_or_default(), String::new());
        let Some((stream, message)) = message.split_first_chunk::<8>() else { return Ok(0) };
        printf::print_message(message, &mut text);
        self.bytes += text.len();
        if stream[0] & 1 == 0 {
            self.printed += &text;
        } else {
            eprintln!("{}", text.trim_end_matches('\n'));
        }
        Ok(text.len() as u64)
    }
}

fn load<T: Pod>(device: &Device, address: u64) -> Result<T> {
    let mut value = T::zeroed();
    if device.memory().read(address, bytemuck::bytes_of_mut(&mut value)) < size_of::<T>() {
        return Err(Error::Input(format!("the file lacks the buffer of `printf` at {address:#x}")));
    }
    Ok(value)
}

fn store<T: Pod>(device: &mut Device, address: u64, value: T) -> Result<()> {
    device.write(Address::global(address), bytemuck::bytes_of(&value))
}
