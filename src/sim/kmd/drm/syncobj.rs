//! Sync objects, which Vulkan's fences and semaphores are, and sync files. The source is `drm_syncobj.c`.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytemuck::cast_slice;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::{ClockId, clock_gettime};

use super::fence::{Fence, Status};
use super::uapi::{
    self, SyncPoint, SyncobjCreate, SyncobjHandle, SyncobjTransfer, TimelineArray, TimelineWait,
};
use crate::os::{Errno, SysResult};
use crate::sim::kmd::client::{Client, Inode, read_array};

/// Rising points, each with a fence that includes those before it. A binary object has at most point 0.
#[derive(Default)]
pub struct Syncobj(RefCell<VecDeque<(u64, Fence)>>);

impl Syncobj {
    /// `None` if nothing has been submitted that will signal the point.
    pub fn find(&self, point: u64) -> Option<Fence> {
        let points = self.0.borrow();
        let found = if point == 0 { points.back() } else { points.iter().find(|(own, _)| *own >= point) };
        found.map(|(_, fence)| fence.clone())
    }

    pub fn add(&self, mut point: u64, mut fence: Fence) {
        let mut points = self.0.borrow_mut();
        match points.back() {
            Some((last, earlier)) if point > 0 => {
                point = point.max(*last);
                fence.merge(earlier);
            }
            _ => points.clear(),
        }
        points.push_back((point, fence));
        while points.get(1).is_some_and(|(_, fence)| fence.status() == Status::Signalled) {
            points.pop_front();
        }
    }

    /// The last point that has been signalled, or else submitted.
    fn value(&self, submitted: bool) -> SysResult<u64> {
        let mut value = 0;
        for (point, fence) in self.0.borrow().iter() {
            match fence.status() {
                Status::Failed => return Err(Errno::ECANCELED),
                Status::Pending if !submitted => break,
                _ => value = *point,
            }
        }
        Ok(value)
    }
}

/// A descriptor that the process was given: one end of a socket, which is readable once its fence is signalled.
struct Export {
    inode: Inode,
    our_end: UnixStream,
    contents: Contents,
}

enum Contents {
    SyncFile(Fence),
    Syncobj(Rc<Syncobj>),
}

#[derive(Default)]
pub struct Syncobjs {
    handles: BTreeMap<u32, Rc<Syncobj>>,
    last_handle: u32,
    exports: Vec<Export>,
}

impl Syncobjs {
    pub fn get(&self, handle: u32) -> SysResult<&Rc<Syncobj>> {
        self.handles.get(&handle).ok_or(Errno::ENOENT)
    }

    fn insert(&mut self, object: Rc<Syncobj>) -> u32 {
        self.last_handle += 1;
        self.handles.insert(self.last_handle, object);
        self.last_handle
    }

    pub fn create(&mut self, call: &mut SyncobjCreate) {
        let object = Rc::<Syncobj>::default();
        if call.flags & uapi::CREATE_SIGNALED != 0 {
            object.add(0, Fence::default());
        }
        call.handle = self.insert(object);
    }

    pub fn destroy(&mut self, handle: u32) -> SysResult<()> {
        self.handles.remove(&handle).map(drop).ok_or(Errno::EINVAL)
    }

    /// The objects that a call lists, each with its point. Without an array of points, each is 0.
    fn listed(&self, call: &TimelineArray, client: &dyn Client) -> SysResult<Vec<(&Rc<Syncobj>, u64)>> {
        let handles: Vec<u32> = read_array(client, call.handles, call.count_handles)?;
        let points =
            if call.points == 0 { vec![] } else { read_array(client, call.points, call.count_handles)? };
        let points = points.into_iter().chain(std::iter::repeat(0));
        handles.into_iter().zip(points).map(|(handle, point)| Ok((self.get(handle)?, point))).collect()
    }

    pub fn reset(&self, call: &TimelineArray, client: &dyn Client) -> SysResult<()> {
        self.listed(call, client)
            .map(|all| all.into_iter().for_each(|(object, _)| object.0.borrow_mut().clear()))
    }

    pub fn signal(&self, call: &TimelineArray, client: &dyn Client) -> SysResult<()> {
        let all = self.listed(call, client)?;
        all.into_iter().for_each(|(object, point)| object.add(point, Fence::default()));
        Ok(())
    }

    pub fn query(&self, call: &TimelineArray, client: &dyn Client) -> SysResult<()> {
        let submitted = call.flags & uapi::LAST_SUBMITTED != 0;
        let values = self.listed(call, client)?.into_iter().map(|(object, _)| object.value(submitted));
        client.write(call.points, cast_slice(&values.collect::<SysResult<Vec<_>>>()?))
    }

    /// Linux would end a wait for a job that a reset has cancelled as if the job had run. This one fails, and so
    /// does a wait for a submission if `is_lost`.
    pub fn wait(&self, call: &mut TimelineWait, client: &dyn Client, is_lost: bool) -> SysResult<Poll<()>> {
        let &mut TimelineWait { handles, points, count_handles, flags, .. } = call;
        let (has, mut ready) = (|wanted| flags & wanted != 0, Vec::new());
        for (object, point) in
            self.listed(&TimelineArray { handles, points, count_handles, flags }, client)?
        {
            ready.push(match object.find(point).map(|fence| fence.status()) {
                None if !has(uapi::WAIT_FOR_SUBMIT | uapi::WAIT_AVAILABLE) => return Err(Errno::EINVAL),
                None if is_lost => return Err(Errno::ECANCELED),
                None => false,
                Some(_) if has(uapi::WAIT_AVAILABLE) => true,
                Some(Status::Failed) => return Err(Errno::ECANCELED),
                Some(status) => status == Status::Signalled,
            });
        }
        let first = ready.iter().position(|&is_ready| is_ready);
        if !ready.contains(&false) || first.is_some() && !has(uapi::WAIT_ALL) {
            call.first_signaled = first.unwrap_or(0) as u32;
            return Ok(Poll::Ready(()));
        }
        if has_passed(call.timeout_nsec.max(0) as u64) { Err(Errno::ETIME) } else { Ok(Poll::Pending) }
    }

    /// The fence of a point. With WAIT_FOR_SUBMIT, the call is pending until there is one.
    pub fn fence(&self, SyncPoint { handle, flags, point }: SyncPoint) -> SysResult<Poll<Fence>> {
        match self.get(handle)?.find(point) {
            Some(fence) => Ok(Poll::Ready(fence)),
            None if flags & uapi::WAIT_FOR_SUBMIT != 0 => Ok(Poll::Pending),
            None => Err(Errno::EINVAL),
        }
    }

    pub fn transfer(&self, call: &SyncobjTransfer) -> SysResult<Poll<()>> {
        let to = self.get(call.dst_handle)?;
        let from = SyncPoint { handle: call.src_handle, flags: call.flags, point: call.src_point };
        Ok(self.fence(from)?.map(|fence| to.add(call.dst_point, fence)))
    }

    pub fn export(&mut self, call: &SyncobjHandle) -> SysResult<OwnedFd> {
        let object = self.get(call.handle)?;
        self.new_file(match call.flags {
            0 => Contents::Syncobj(object.clone()),
            uapi::SYNC_FILE => Contents::SyncFile(object.find(0).ok_or(Errno::EINVAL)?),
            _ => return Err(Errno::EINVAL),
        })
    }

    pub fn import(&mut self, call: &mut SyncobjHandle, client: &dyn Client) -> SysResult<()> {
        match (call.flags, self.contents(call.fd, client)?) {
            (0, Contents::Syncobj(object)) => call.handle = self.insert(object.clone()),
            (uapi::SYNC_FILE, Contents::SyncFile(fence)) => self.get(call.handle)?.add(0, fence.clone()),
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    /// A sync file for two others.
    pub fn merge(&mut self, descriptors: [i32; 2], client: &dyn Client) -> SysResult<OwnedFd> {
        let mut merged = Fence::default();
        for descriptor in descriptors {
            let Contents::SyncFile(fence) = self.contents(descriptor, client)? else {
                return Err(Errno::EINVAL);
            };
            merged.merge(fence);
        }
        self.new_file(Contents::SyncFile(merged))
    }

    fn contents(&self, descriptor: i32, client: &dyn Client) -> SysResult<&Contents> {
        let inode = client.inode(descriptor);
        let export = self.exports.iter().find(|export| Some(export.inode) == inode);
        export.map(|export| &export.contents).ok_or(Errno::EINVAL)
    }

    fn new_file(&mut self, contents: Contents) -> SysResult<OwnedFd> {
        // A socket whose other end is closed hangs up.
        self.exports.retain(|export| {
            poll(&mut [PollFd::new(export.our_end.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
        });
        let (our_end, theirs) = UnixStream::pair().map_err(|_| Errno::EMFILE)?;
        let status = nix::sys::stat::fstat(&theirs)?;
        self.exports.push(Export { inode: (status.st_dev, status.st_ino), our_end, contents });
        self.wake_pollers();
        Ok(theirs.into())
    }

    pub fn wake_pollers(&self) {
        for export in &self.exports {
            if matches!(&export.contents, Contents::SyncFile(fence) if fence.status() != Status::Pending) {
                let _ = export.our_end.shutdown(Shutdown::Write);
            }
        }
    }
}

/// Deadlines are in nanoseconds of the monotonic clock.
pub fn has_passed(deadline: u64) -> bool {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .is_ok_and(|now| Duration::from(now) >= Duration::from_nanos(deadline))
}
