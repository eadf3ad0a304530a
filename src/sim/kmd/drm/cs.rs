//! Contexts, and the jobs that are submitted to their rings. The sources are `amdgpu_ctx.c` and `amdgpu_cs.c`.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytemuck::Pod;

use super::fence::{Fence, Progress, Status};
use super::gem::{Gem, Object};
use super::info::{MAX_IBS, rings};
use super::syncobj::{Syncobjs, has_passed};
use super::uapi::{self, Chunk, Cs, Ctx, Ib, SyncPoint, UserFence, WaitCs};
use crate::os::{Errno, SysResult};
use crate::sim::asic::Asic;
use crate::sim::device::Device;
use crate::sim::dispatch::{Queue, QueueId};
use crate::sim::kmd::client::{Client, read_array};
use crate::sim::packets::{Engine, Outcome, Pm4};

/// How long a job stays on the GPU after it has hung. It is amdgpu's default in Linux 6.12.
const JOB_TIMEOUT: Duration = Duration::from_secs(10);
/// How many packets a ring runs before the others have their turn.
const TURN: usize = 1024;
/// The size of an indirect buffer has 20 bits, and counts dwords.
const MAX_IB_BYTES: u32 = 4 << 20;

#[derive(Default)]
pub struct Scheduler {
    /// Whether each is lost, by id.
    contexts: BTreeMap<u32, bool>,
    last_context: u32,
    pub entities: Vec<Entity>,
}

/// What one context has of one ring.
pub struct Entity {
    context: u32,
    /// The IP block's type, and the ring's number there.
    ring: [u32; 2],
    pub queue: QueueId,
    /// Whether a launch is running.
    pub busy: bool,
    pub hang: Option<Hang>,
    pub stream: Stream,
}

/// The oldest job of an entity cannot end. Its waves stay as they are until the reset.
#[derive(Clone, Copy)]
pub struct Hang {
    pub since: Instant,
    /// Whether another process may want to look at them. If not, the reset comes when the program asks for it.
    pub has_other_processes: bool,
}

#[derive(Default)]
pub struct Stream {
    pm4: Pm4,
    jobs: VecDeque<Job>,
    progress: Rc<Progress>,
}

#[derive(Default)]
struct Job {
    dependencies: Fence,
    /// Those that have yet to be entered.
    buffers: VecDeque<Ib>,
    /// Where its number is written when it completes.
    user_fence: Option<(Rc<Object>, u32)>,
}

impl Stream {
    fn submitted(&self) -> u64 {
        self.progress.completed.get() + self.jobs.len() as u64
    }

    /// Runs packets until one has to wait. Returns whether any ran.
    pub fn run(&mut self, engine: &mut Engine, gem: &mut Gem) -> Outcome<bool> {
        for count in 0..TURN {
            if *engine.busy || !self.step(engine, gem)? {
                return Ok(count > 0);
            }
        }
        Ok(true)
    }

    fn step(&mut self, engine: &mut Engine, gem: &mut Gem) -> Outcome<bool> {
        if self.pm4.is_in_buffer() {
            return self.pm4.step(None, engine);
        }
        let Some(job) = self.jobs.front_mut().filter(|job| job.dependencies.status() != Status::Pending)
        else {
            return Ok(false);
        };
        if let Some(Ib { va_start, ib_bytes, .. }) = job.buffers.pop_front() {
            gem.update(engine.device);
            return self.pm4.enter([va_start as u32, (va_start >> 32) as u32, ib_bytes / 4]).map(|()| true);
        }
        self.progress.completed.update(|completed| completed + 1);
        if let Some((object, offset)) = self.jobs.pop_front().and_then(|job| job.user_fence) {
            let number = self.progress.completed.get().to_le_bytes();
            let _ = object.extent().and_then(|extent| extent.write(offset.into(), &number));
        }
        Ok(true)
    }
}

impl Scheduler {
    /// Answers in the first word of the argument.
    pub fn context(&mut self, call: &mut Ctx, device: &mut Device) -> SysResult<()> {
        let answer = match call.op {
            uapi::CTX_ALLOC => {
                self.last_context += 1;
                self.contexts.insert(self.last_context, false);
                self.last_context
            }
            uapi::CTX_FREE => {
                self.is_lost(call.ctx_id)?;
                self.lose(call.ctx_id, device);
                self.contexts.remove(&call.ctx_id);
                0
            }
            uapi::CTX_QUERY_STATE2 => {
                u32::from(self.is_lost(call.ctx_id)?) * (uapi::CTX_RESET | uapi::CTX_GUILTY)
            }
            _ => return Err(Errno::ENOTTY),
        };
        *call = Ctx { op: answer, ..Ctx::default() };
        Ok(())
    }

    fn is_lost(&self, context: u32) -> SysResult<bool> {
        self.contexts.get(&context).copied().ok_or(Errno::EINVAL)
    }

    pub fn has_lost_context(&self) -> bool {
        self.contexts.values().any(|&is_lost| is_lost)
    }

    /// The fence of all jobs so far.
    pub fn busy(&self) -> Fence {
        let mut all = Fence::default();
        for Entity { stream, .. } in &self.entities {
            all.merge(&Fence::new(&stream.progress, stream.submitted()));
        }
        all
    }

    pub fn entity(&mut self, queue: QueueId) -> Option<&mut Entity> {
        self.entities.iter_mut().find(|entity| entity.queue == queue)
    }

    fn position(&self, context: u32, ring: [u32; 2]) -> Option<usize> {
        self.entities.iter().position(|entity| (entity.context, entity.ring) == (context, ring))
    }

    /// Returns the job's number on its ring. A call that is pending has changed nothing.
    pub fn submit(
        &mut self,
        call: &Cs,
        (asic, gem, syncobjs): (&Asic, &Gem, &Syncobjs),
        client: &dyn Client,
        device: &mut Device,
    ) -> SysResult<Poll<u64>> {
        if self.is_lost(call.ctx_id)? {
            return Err(Errno::ECANCELED);
        }
        let (mut job, mut signals) = (Job { dependencies: gem.mapped(), ..Job::default() }, Vec::new());
        for address in read_array(client, call.chunks, call.num_chunks)? {
            let chunk: Chunk = read_array(client, address, 1)?[0];
            match chunk.chunk_id {
                uapi::CHUNK_IB => job.buffers.extend(contents::<Ib>(chunk, client)?.first()),
                uapi::CHUNK_FENCE => {
                    let &UserFence { handle, offset } =
                        contents(chunk, client)?.first().ok_or(Errno::EINVAL)?;
                    job.user_fence = Some((gem.get(handle)?.clone(), offset));
                }
                uapi::CHUNK_SYNCOBJ_IN | uapi::CHUNK_TIMELINE_WAIT => {
                    for point in points(chunk, client)? {
                        let Poll::Ready(fence) = syncobjs.fence(point)? else { return Ok(Poll::Pending) };
                        job.dependencies.merge(&fence);
                    }
                }
                uapi::CHUNK_SYNCOBJ_OUT | uapi::CHUNK_TIMELINE_SIGNAL => {
                    for SyncPoint { handle, point, .. } in points(chunk, client)? {
                        signals.push((syncobjs.get(handle)?, point));
                    }
                }
                // Every object is always resident.
                uapi::CHUNK_BO_HANDLES => {}
                _ => return Err(Errno::ENOTTY),
            }
        }
        let ring = job.buffers.back().map(|last| [last.ip_type, last.ring]).ok_or(Errno::EINVAL)?;
        if asic.compute_only && ring[0] == uapi::HW_IP_GFX {
            log::warn!(
                "this GPU has no graphics ring for the program's work: give --gfx one that has, such as gfx1100"
            );
        }
        if ring[1] >= rings(asic, ring[0])
            || job.buffers.len() > MAX_IBS as usize
            || job.buffers.iter().any(|buffer| buffer.ib_bytes >= MAX_IB_BYTES)
        {
            return Err(Errno::EINVAL);
        }
        let index = self.position(call.ctx_id, ring).unwrap_or_else(|| {
            let pm4 = if ring[0] == uapi::HW_IP_GFX { Pm4::graphics() } else { Pm4::default() };
            let (context, queue) = (call.ctx_id, device.create_queue(Queue::default()));
            let stream = Stream { pm4, ..Stream::default() };
            self.entities.push(Entity { context, ring, queue, busy: false, hang: None, stream });
            self.entities.len() - 1
        });
        let stream = &mut self.entities[index].stream;
        stream.jobs.push_back(job);
        for (object, point) in signals {
            object.add(point, Fence::new(&stream.progress, stream.submitted()));
        }
        Ok(Poll::Ready(stream.submitted()))
    }

    /// Returns whether the job is still busy.
    ///
    /// RADV_DEBUG=hang takes a job that lasts a second for a hang. The simulator is slow, so unless the job is known
    /// to have hung, a wait goes on for the job timeout.
    pub fn wait(&self, call: &WaitCs, waited: Duration) -> SysResult<Poll<bool>> {
        if self.is_lost(call.ctx_id)? {
            return Err(Errno::ECANCELED);
        }
        let Some(index) = self.position(call.ctx_id, [call.ip_type, call.ring]) else {
            return Ok(Poll::Ready(false));
        };
        let Entity { stream, hang, .. } = &self.entities[index];
        let is_busy = stream.progress.completed.get() < call.handle.min(stream.submitted());
        let gives_up =
            call.timeout == 0 || has_passed(call.timeout) && (hang.is_some() || waited > JOB_TIMEOUT);
        Ok(if is_busy && !gives_up { Poll::Pending } else { Poll::Ready(is_busy) })
    }

    /// Resets the rings whose hang has lasted for the job timeout, or that nobody watches if the program `is_asking`
    /// for their work. Returns whether there were any.
    pub fn recover(&mut self, is_asking: bool, device: &mut Device) -> bool {
        let is_due =
            |hang: Hang| is_asking && !hang.has_other_processes || hang.since.elapsed() > JOB_TIMEOUT;
        let due = self.entities.iter().filter(|entity| entity.hang.is_some_and(is_due));
        let queues: Vec<_> = due.map(|entity| entity.queue).collect();
        queues.iter().for_each(|&queue| self.reset(queue, device));
        !queues.is_empty()
    }

    /// Loses the context that has this queue.
    pub fn reset(&mut self, queue: QueueId, device: &mut Device) {
        if let Some(context) = self.entity(queue).map(|entity| entity.context) {
            self.lose(context, device);
        }
    }

    fn lose(&mut self, context: u32, device: &mut Device) {
        self.contexts.insert(context, true);
        for entity in self.entities.extract_if(.., |entity| entity.context == context) {
            entity.stream.progress.is_lost.set(true);
            device.destroy_queue(entity.queue);
        }
    }

    /// Takes every queue out of the device.
    pub fn clear(&mut self, device: &mut Device) {
        Vec::from_iter(self.contexts.keys().copied())
            .into_iter()
            .for_each(|context| self.lose(context, device));
    }
}

fn contents<T: Pod>(chunk: Chunk, client: &dyn Client) -> SysResult<Vec<T>> {
    read_array(client, chunk.chunk_data, chunk.length_dw / (size_of::<T>() / 4) as u32)
}

/// A chunk of binary objects lists only their handles.
fn points(chunk: Chunk, client: &dyn Client) -> SysResult<Vec<SyncPoint>> {
    if matches!(chunk.chunk_id, uapi::CHUNK_TIMELINE_WAIT | uapi::CHUNK_TIMELINE_SIGNAL) {
        return contents(chunk, client);
    }
    Ok(contents(chunk, client)?
        .into_iter()
        .map(|handle| SyncPoint { handle, ..SyncPoint::default() })
        .collect())
}
