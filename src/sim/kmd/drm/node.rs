//! Hands each ioctl to the part that it concerns.

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::cs::Scheduler;
use super::gem::Gem;
use super::info;
use super::syncobj::Syncobjs;
use super::uapi::*;
use crate::os::intercept::SYNC_IOC_MERGE;
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;
use crate::sim::kmd::client::{Client, with_argument};
use crate::sim::kmd::topology::Topology;
use crate::sim::kmd::vm::Vm;

/// What a process has on all its render nodes. They share their handles, as libdrm opens each GPU only once.
#[derive(Default)]
pub struct Drm {
    pub gem: Gem,
    pub scheduler: Scheduler,
    pub syncobjs: Syncobjs,
    /// The last page fault.
    pub fault: GpuvmFault,
}

pub struct Call<'a> {
    pub descriptor: i32,
    /// The index of the GPU whose node it is.
    pub gpu: u32,
    pub request: u32,
    pub argument: &'a mut [u8],
    /// Since it was first made.
    pub waited: Duration,
}

pub enum Reply {
    /// The call has changed nothing, and is to be made again.
    Pending,
    Value(i64),
    /// The caller gets a descriptor for this file, whose number goes at this offset of the argument.
    File(OwnedFd, usize),
}

impl From<Poll<i64>> for Reply {
    fn from(poll: Poll<i64>) -> Self {
        if let Poll::Ready(value) = poll { Self::Value(value) } else { Self::Pending }
    }
}

impl Drm {
    /// `ENOTTY` if it is an ioctl, or a form of one, that we lack.
    pub fn ioctl(
        &mut self,
        call: &mut Call,
        (topology, client): (&Topology, &Arc<dyn Client>),
        vm: &mut Vm,
        device: &mut Device,
    ) -> SysResult<Reply> {
        let (number, argument) = (call.request as u8, &mut *call.argument);
        if matches!(number, CS | SYNCOBJ_WAIT | SYNCOBJ_TIMELINE_WAIT | SYNCOBJ_QUERY) {
            self.scheduler.recover(true, device);
        }
        let poll = match number {
            _ if call.request == SYNC_IOC_MERGE => {
                let second = with_argument(argument, |merge: &mut SyncMerge| merge.fd2);
                let file = self.syncobjs.merge([call.descriptor, second], &**client)?;
                return Ok(Reply::File(file, offset_of!(SyncMerge, fence)));
            }
            SYNCOBJ_HANDLE_TO_FD => {
                let file = with_argument(argument, |call| self.syncobjs.export(call))?;
                return Ok(Reply::File(file, offset_of!(SyncobjHandle, fd)));
            }
            SYNCOBJ_WAIT | SYNCOBJ_TIMELINE_WAIT | SYNCOBJ_TRANSFER => {
                self.wait(number, argument, &**client)?
            }
            CS => {
                let cs: Cs = with_argument(argument, |cs| *cs);
                let job = self.scheduler.submit(
                    &cs,
                    (topology.asic, &self.gem, &self.syncobjs),
                    &**client,
                    device,
                )?;
                job.map(|number| answer(argument, number))
            }
            WAIT_CS => {
                let is_busy = with_argument(argument, |wait| self.scheduler.wait(wait, call.waited))?;
                is_busy.map(|is_busy| answer(argument, is_busy.into()))
            }
            CTX => Poll::Ready(with_argument(argument, |call| self.scheduler.context(call, device))?),
            INFO => Poll::Ready(with_argument(argument, |query: &mut Info| {
                let bytes = info::answer(query, topology, call.gpu, &self.gem, self.fault)?;
                client.write(query.return_pointer, &bytes[..bytes.len().min(query.return_size as usize)])
            })?),
            GEM_CREATE | GEM_USERPTR | GEM_MMAP | GEM_VA | GEM_CLOSE => {
                Poll::Ready(self.memory_ioctl(number, argument, client, vm, device)?)
            }
            _ => Poll::Ready(self.simple_ioctl(number, argument, &**client)?),
        };
        Ok(poll.map(|()| 0).into())
    }

    fn wait(&mut self, number: u8, argument: &mut [u8], client: &dyn Client) -> SysResult<Poll<()>> {
        let is_lost = self.scheduler.has_lost_context();
        match number {
            SYNCOBJ_TRANSFER => with_argument(argument, |call| self.syncobjs.transfer(call)),
            SYNCOBJ_TIMELINE_WAIT => {
                with_argument(argument, |call| self.syncobjs.wait(call, client, is_lost))
            }
            _ => with_argument(argument, |call: &mut SyncobjWait| {
                let SyncobjWait { handles, timeout_nsec, count_handles, flags, .. } = *call;
                let mut wait =
                    TimelineWait { handles, timeout_nsec, count_handles, flags, ..Default::default() };
                self.syncobjs
                    .wait(&mut wait, client, is_lost)
                    .inspect(|_| call.first_signaled = wait.first_signaled)
            }),
        }
    }

    fn memory_ioctl(
        &mut self,
        number: u8,
        argument: &mut [u8],
        client: &Arc<dyn Client>,
        vm: &mut Vm,
        device: &mut Device,
    ) -> SysResult<()> {
        let (gem, busy) = (&mut self.gem, self.scheduler.busy());
        let handle: u32 = with_argument(argument, |handle| *handle);
        match number {
            GEM_CREATE => {
                let handle = with_argument(argument, |call| gem.create(call, vm))?;
                answer(argument, handle.into());
            }
            GEM_USERPTR => with_argument(argument, |call| gem.register(call, &**client))?,
            GEM_MMAP => answer(argument, gem.get(handle)?.extent()?.offset),
            GEM_CLOSE => gem.close(handle, &busy)?,
            _ => with_argument(argument, |call: &mut GemVa| match call.operation {
                VA_MAP if call.flags & PAGE_PRT == 0 => gem.map(call, client, device),
                VA_UNMAP => gem.unmap(call, &busy),
                _ => Err(Errno::ENOTTY),
            })?,
        }
        gem.update(device);
        Ok(())
    }

    fn simple_ioctl(&mut self, number: u8, argument: &mut [u8], client: &dyn Client) -> SysResult<()> {
        let syncobjs = &mut self.syncobjs;
        let binary = with_argument(argument, |&mut SyncobjArray { handles, count_handles, .. }| {
            TimelineArray { handles, count_handles, ..Default::default() }
        });
        match number {
            VERSION => with_argument(argument, |call| info::version(call, client))?,
            GET_CLIENT => with_argument(argument, |call: &mut DrmClient| call.auth = 1),
            GET_CAP => with_argument(argument, |call: &mut GetCap| {
                call.value = matches!(call.capability, CAP_SYNCOBJ | CAP_SYNCOBJ_TIMELINE).into();
            }),
            SYNCOBJ_CREATE => with_argument(argument, |call| syncobjs.create(call)),
            SYNCOBJ_DESTROY => with_argument(argument, |handle| syncobjs.destroy(*handle))?,
            SYNCOBJ_FD_TO_HANDLE => with_argument(argument, |call| syncobjs.import(call, client))?,
            SYNCOBJ_RESET => syncobjs.reset(&binary, client)?,
            SYNCOBJ_SIGNAL => syncobjs.signal(&binary, client)?,
            SYNCOBJ_TIMELINE_SIGNAL => with_argument(argument, |call| syncobjs.signal(call, client))?,
            SYNCOBJ_QUERY => with_argument(argument, |call| syncobjs.query(call, client))?,
            _ => return Err(Errno::ENOTTY),
        }
        Ok(())
    }
}

/// amdgpu's arguments are unions, in which the answer takes the place of the question.
fn answer(argument: &mut [u8], value: u64) {
    with_argument(argument, |first: &mut u64| *first = value);
}
