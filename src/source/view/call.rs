//! `finish`, `return` and calls such as `print f(3)`, which a client carries out as it would on an x86-64 CPU.
//!
//! For a call, gdb writes arguments and a return address to registers and the stack, resumes, and afterwards puts
//! every register back. Those writes go to a `PendingCall` and never reach the wave.

use rustc_hash::FxHashMap;

use super::passing;
use super::pending::PendingCall;
use super::sandbox::Sandbox;
use super::slot::execute;
use super::thread::View;
use super::window::{self, Window};
use crate::amdgpu::object::Kernel;
use crate::model::{
    Address, Error, Focus, Lanes, PRIVATE_APERTURE, Result, Scalar, Vector, canonical, lanes_in,
};
use crate::source::dwarf::carrier::Carrier;
use crate::source::dwarf::{Client, Passed, Pointee};
use crate::source::unwind::{Frame, Register};
use crate::target::Inspect;

/// v31 holds the work-item's id, and further arguments go on the stack.
const ARGUMENT_VGPRS: usize = 31;
/// What a register for arguments and results holds while it has none. gdb writes to part of a register only if it
/// can read the rest, and only if that changes it.
const FILLER: u128 = u128::from_le_bytes([0xa5; 16]);

fn refused(why: &str) -> Error {
    Error::Refused(why.into())
}

impl View {
    fn call_of(&self, focus: Focus) -> Option<&PendingCall> {
        self.call.as_ref().filter(|call| call.focus.wave == focus.wave)
    }

    /// The PC that the client is shown: the wave's, the place where the focused lane waits, or that of its own call.
    pub fn pc(&mut self, gpu: &mut dyn Inspect, focus: Focus) -> Option<u64> {
        self.call_of(focus).and_then(|call| call.pc).or_else(|| self.lane_pc(gpu, focus))
    }

    /// `focus` is `None` on the placeholder thread. `None` if the register is unavailable.
    pub fn carrier(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        register: Carrier,
    ) -> Option<u128> {
        let written = focus.and_then(|focus| self.call_of(focus)?.registers.get(&register).copied());
        written.or_else(|| match register {
            Carrier::Rbx | Carrier::Rsp | Carrier::R12 => self.window(gpu, focus, register).map(u128::from),
            Carrier::Rax | Carrier::Rdx | Carrier::Xmm(0 | 1) => {
                self.result_in(gpu, focus?, register).or_else(|| {
                    let may_return =
                        self.client == Client::Gdb && self.unwind(gpu, focus?.wave).0.frames.len() > 1;
                    (may_return || matches!(register, Carrier::Xmm(_))).then_some(FILLER)
                })
            }
            Carrier::Xmm(_) => Some(FILLER),
            _ => None,
        })
    }

    fn result_in(&mut self, gpu: &mut dyn Inspect, focus: Focus, register: Carrier) -> Option<u128> {
        let client = self.client;
        self.with_result(gpu, focus, |passed, value| {
            let carriers = passing::result_carriers(passed);
            match (register, carriers.iter().position(|it| *it == register)) {
                // lldb looks for any vector in whole XMM registers.
                (Carrier::Xmm(number), _) if passed.is_vector && client == Client::Lldb => {
                    value.chunks(16).nth(number.into())?.try_into().ok().map(u128::from_le_bytes)
                }
                (Carrier::Rax, _) if passed.is_sse.is_none() => {
                    Some(Window::Stack { wave: focus.wave, offset: window::RESULT_OFFSET }.address().into())
                }
                (_, position) => value
                    .chunks(8)
                    .nth(position.unwrap_or(0))?
                    .try_into()
                    .ok()
                    .map(u64::from_le_bytes)
                    .map(u128::from),
            }
        })?
    }

    /// The result of the function that has just returned, as the client sees it.
    pub(super) fn with_result<T>(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        read: impl FnOnce(&Passed, &[u8]) -> T,
    ) -> Option<T> {
        if let Some(call) = self.call_of(focus) {
            return call.result.as_ref()?.as_ref().map(|(passed, value)| read(passed, value));
        }
        let passed = self.returned(gpu, focus)?;
        let value = passing::from_vgprs(&passed, focus, |number| {
            gpu.vector(focus.wave, Vector::Vgpr(number)).ok()?.get(focus.lane)
        })?;
        Some(read(&passed, &value))
    }

    /// How the result is passed, if the lane has just come back from a function that the client has seen it in.
    fn returned(&mut self, gpu: &mut dyn Inspect, focus: Focus) -> Option<Passed> {
        let stack = self.unwind(gpu, focus.wave).0;
        let pc = stack.frames.first().filter(|_| stack.is_active(focus.lane))?.pc;
        let &(module, function) = self.callees.get(&pc)?;
        let translation = &self.translations[module];
        translation.tree().result(translation.function(function)?)?
    }

    /// gdb begins a call by writing a breakpoint instruction to the stack.
    pub(super) fn write_stack(&mut self, focus: Focus, offset: u64, bytes: &[u8]) -> Option<()> {
        let range = offset as usize..offset as usize + bytes.len();
        self.call.take_if(|call| call.focus != focus || call.pc.is_some());
        let call = self.call.get_or_insert_with(|| {
            let fresh = || (vec![0; window::RESULT_OFFSET as usize], range.clone());
            let (stack, written) =
                self.last_call.take().map_or_else(fresh, |last| (last.stack, last.written));
            PendingCall { focus, registers: FxHashMap::default(), pc: None, stack, written, result: None }
        });
        call.stack.get_mut(range.clone())?.copy_from_slice(bytes);
        call.written = call.written.start.min(range.start)..call.written.end.max(range.end);
        Some(())
    }

    /// Lays what gdb has written to the stack window, and any result that it has made room for, over `buffer`.
    pub(super) fn overlay_stack(&self, start: u64, buffer: &mut [u8]) {
        let Some(call) = self.call.as_ref().or(self.last_call.as_ref()) else { return };
        for (offset, byte) in
            (start as usize..).zip(buffer).filter(|(offset, _)| call.written.contains(offset))
        {
            *byte = call.stack.get(offset).copied().unwrap_or(0);
        }
    }

    /// Whether this is in the made-up call stack, where gdb sets a breakpoint for its call to return to.
    pub fn is_in_stack(address: u64) -> bool {
        matches!(Window::at(address, None), Some(Window::Stack { .. }))
    }

    pub fn set_pc(&mut self, gpu: &mut dyn Inspect, focus: Focus, pc: u64) -> Result<()> {
        match &mut self.call {
            // gdb is putting the registers back.
            Some(call) if call.result.is_some() => self.last_call = self.call.take(),
            Some(call) => call.pc = Some(pc),
            None => {
                execute(gpu)?.write_scalar(focus.wave, Scalar::Pc, pc)?;
                self.invalidate();
            }
        }
        Ok(())
    }

    pub fn set_carrier(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        register: Carrier,
        value: u128,
    ) -> Result<()> {
        if let Some(call) = &mut self.call {
            call.registers.insert(register, value);
            return Ok(());
        }
        let unknown = || refused("the GPU has no such register");
        match (register, Window::at(value as u64, Some(focus))) {
            // `return` writes the caller's slots, and then its stack pointer.
            (Carrier::Rbx, Some(Window::Slots { .. })) => Ok(()),
            (Carrier::Rsp, Some(Window::Stack { offset, .. })) => {
                self.return_to(gpu, focus, window::record_depth(offset).ok_or_else(unknown)?)
            }
            _ => {
                let (passed, mut bytes) = self
                    .returned(gpu, focus)
                    .zip(self.with_result(gpu, focus, |_, it| it.to_vec()))
                    .ok_or_else(unknown)?;
                let position = passing::result_carriers(&passed)
                    .iter()
                    .position(|it| *it == register)
                    .ok_or_else(unknown)?;
                bytes[8 * position..][..8].copy_from_slice(&(value as u64).to_le_bytes());
                self.set_result(gpu, focus, &passed, bytes)
            }
        }
    }

    /// Every lane that has returned gets the same result.
    fn set_result(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        passed: &Passed,
        mut value: Vec<u8>,
    ) -> Result<()> {
        self.restore_pointers(gpu, focus, &passed.pointers, &mut value, None)?;
        let active = self.active_lanes(gpu, focus.wave);
        for (number, dword) in (0..=u8::MAX).zip(passing::to_vgprs(passed, &value).unwrap_or_default()) {
            execute(gpu)?.write_vector(
                focus.wave,
                Vector::Vgpr(number),
                &Lanes { values: [dword; 64], known: active },
            )?;
        }
        Ok(())
    }

    /// Turns the client's addresses in `value` into the program's pointers. `temporaries` tells where the stack
    /// window would start in private memory.
    fn restore_pointers(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        pointers: &[(u64, Pointee)],
        value: &mut [u8],
        temporaries: Option<u64>,
    ) -> Result<()> {
        for &(offset, pointee) in pointers {
            let Some(pointer) = value.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut) else {
                continue;
            };
            let address = u64::from_le_bytes(*pointer);
            let flat = match (Window::at(address, Some(focus)), temporaries) {
                (Some(Window::Stack { offset, .. }), Some(start)) => {
                    Some(PRIVATE_APERTURE + start.wrapping_add(offset) % (1 << 32))
                }
                _ => self
                    .resolve(gpu, Some(focus), address)
                    .map(|(target, _): (Address, _)| Self::flat(target)),
            };
            let restored = flat.and_then(|flat| window::to_pointer(flat, pointee, focus));
            *pointer = restored
                .ok_or_else(|| refused("a pointer is to a register, or into another memory"))?
                .to_le_bytes();
        }
        Ok(())
    }

    /// Leaves every frame beyond `depth`, for all the lanes that are in them.
    fn return_to(&mut self, gpu: &mut dyn Inspect, focus: Focus, depth: usize) -> Result<()> {
        self.unwind(gpu, focus.wave);
        let stack = self.stack.take().ok_or_else(|| refused("the wave has no frames"))?;
        let level = stack
            .frames
            .len()
            .checked_sub(depth + 1)
            .filter(|level| *level > 0 && stack.is_active(focus.lane));
        let level =
            level.ok_or_else(|| refused("only an active lane can return, and only to one of its callers"))?;
        let lost = || refused("the caller's registers cannot be found here; step once and try again");
        let exec = stack.entered(gpu, level - 1).ok_or_else(lost)?;
        let (mut scalars, mut vectors) =
            (vec![(Scalar::Pc, stack.frames[level].pc), (Scalar::Exec, exec)], Vec::new());
        for register in stack.to_restore(&self.modules, level) {
            match register {
                Register::Sgpr(number) => scalars.push((
                    Scalar::Sgpr(number),
                    stack.register(gpu, level, register, 0).ok_or_else(lost)?.into(),
                )),
                Register::Vector(vector) => {
                    let mut lanes = Lanes::UNKNOWN;
                    for lane in lanes_in(gpu.wave(focus.wave).map_or(0, |info| info.lane_mask())) {
                        match stack.register(gpu, level, register, lane) {
                            Some(value) => lanes.set(lane, value),
                            None if exec >> lane & 1 == 1 => return Err(lost()),
                            None => {}
                        }
                    }
                    vectors.push((vector, lanes));
                }
            }
        }
        let execute = execute(gpu)?;
        scalars
            .into_iter()
            .try_for_each(|(register, value)| execute.write_scalar(focus.wave, register, value))?;
        vectors.iter().try_for_each(|(register, lanes)| execute.write_vector(focus.wave, *register, lanes))
    }

    /// Call it at each resume. If the client has set up a call, this makes it in place of the resume, and tells of
    /// which lane and how it went.
    pub fn make_call(&mut self, gpu: &mut dyn Inspect) -> Option<(Focus, Result<()>)> {
        self.last_call = None;
        let mut call = self.call.take().filter(|call| call.result.is_none())?;
        let (focus, entry) = (call.focus, call.pc?);
        let made = self.run(gpu, &mut call, entry);
        self.invalidate();
        self.call = made.is_ok().then_some(call);
        Some((focus, made))
    }

    fn run(&mut self, gpu: &mut dyn Inspect, call: &mut PendingCall, entry: u64) -> Result<()> {
        let (focus, unknown) = (call.focus, || refused("how it takes its arguments is unknown"));
        let callee =
            Frame::at(&self.modules, entry).filter(|it| it.address == it.function && !it.is_kernel());
        let callee = callee.ok_or_else(|| refused("it is no device function"))?;
        let translation = &self.translations[callee.module];
        let function = translation.function(callee.function).ok_or_else(unknown)?;
        let (parameters, result) = translation
            .tree()
            .parameters(function)
            .zip(translation.tree().result(function))
            .ok_or_else(unknown)?;
        let arguments = call.arguments(&parameters, result.as_ref()).ok_or_else(unknown)?;

        let outermost =
            self.unwind(gpu, focus.wave).0.frames.last().map(|frame| (frame.module, frame.function));
        let program = outermost.map(|(module, function)| (&self.modules[module].program, function));
        let kernel: Option<&Kernel> =
            program.and_then(|(program, function)| program.object.kernel_at(function));
        if callee.stack_scale() > 1
            && kernel.zip(program).is_some_and(|(it, (program, _))| !program.makes_calls(it.entry))
        {
            return Err(refused("this kernel makes no calls, so it has not set up a stack"));
        }
        let hidden =
            kernel.and_then(|kernel| kernel.metadata.as_ref()?.arguments.iter().find(|it| it.is_hidden()));
        let mut sandbox = Sandbox::new(gpu, focus, hidden.map(|first| first.offset))?;
        // The start is aligned as gdb's addresses are.
        let temporaries = call.written.start & !15..call.written.end;
        let start =
            u64::from(sandbox.push(&call.stack[temporaries.clone()])?).wrapping_sub(temporaries.start as u64);
        let mut vgprs = Vec::new();
        for (passed, mut value) in parameters.iter().zip(arguments) {
            self.restore_pointers(gpu, focus, &passed.pointers, &mut value, Some(start))?;
            match passing::to_vgprs(passed, &value) {
                Some(dwords) => vgprs.extend(dwords),
                None => vgprs.push(sandbox.push(&value)?),
            }
        }
        if vgprs.len() > ARGUMENT_VGPRS {
            return Err(refused("it has more arguments than fit into registers"));
        }
        (0..).zip(vgprs).for_each(|(number, dword)| sandbox.set_vgpr(number, dword));
        sandbox.call(gpu, canonical(entry), callee.stack_scale())?;

        let value = |passed: Passed| {
            passing::from_vgprs(&passed, focus, |number| sandbox.vgpr(number)).map(|it| (passed, it))
        };
        let result = result.and_then(value);
        if let Some((passed, value)) = result.as_ref().filter(|(passed, _)| passed.is_sse.is_none()) {
            let room = call.stack_offset(call.number(Carrier::Rdi)).ok_or_else(unknown)?;
            call.stack
                .get_mut(room..room + passed.bytes)
                .ok_or_else(unknown)?
                .copy_from_slice(&value[..passed.bytes]);
            call.written = call.written.start.min(room)..call.written.end.max(room + passed.bytes);
        }
        let sp = call.number(Carrier::Rsp);
        let return_address =
            call.stack_offset(sp).and_then(|offset| call.stack.get(offset..)?.first_chunk().copied());
        call.pc = Some(u64::from_le_bytes(return_address.ok_or_else(unknown)?));
        call.registers.retain(|register, _| *register == Carrier::Rbp);
        call.registers.insert(Carrier::Rsp, (sp + 8).into());
        call.result = Some(result);
        Ok(())
    }
}
