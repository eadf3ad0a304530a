//! KFD's events, on which the runtime sleeps. The source is `kfd_events.c`.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use bytemuck::{Zeroable, cast_slice_mut};

use super::client::Client;
use super::uapi::{self, EventData, WaitEvents};
use crate::os::{Errno, SysResult};

/// Events other than signals are numbered from here.
const FIRST_SYSTEM_ID: u32 = 1 << 30;
const FOREVER: u32 = u32::MAX;

#[derive(Default)]
pub struct Events {
    events: BTreeMap<u32, Event>,
    /// Whether a wait may have ended since `take_news`.
    news: bool,
}

struct Event {
    kind: u32,
    auto_reset: bool,
    signalled: bool,
    /// Rises each time that it is set, so that each of several waiters can tell.
    age: u64,
    /// What a waiter is told of an exception.
    exception: [u64; 4],
}

impl Events {
    pub fn create(&mut self, kind: u32, auto_reset: bool) -> SysResult<u32> {
        // KFD keeps signal 0 for interrupts that name no event.
        let first =
            if matches!(kind, uapi::EVENT_SIGNAL | uapi::EVENT_DEBUG) { 1 } else { FIRST_SYSTEM_ID + 1 };
        let taken = self.events.range(first..).zip(first..).take_while(|((id, _), next)| *id == next).count();
        let id = first + taken as u32;
        if id % FIRST_SYSTEM_ID >= uapi::SIGNAL_EVENT_LIMIT {
            return Err(Errno::ENOSPC);
        }
        self.events.insert(id, Event { kind, auto_reset, signalled: false, age: 1, exception: [0; 4] });
        Ok(id)
    }

    pub fn destroy(&mut self, id: u32) -> SysResult<()> {
        self.news = true;
        self.events.remove(&id).map(drop).ok_or(Errno::EINVAL)
    }

    fn signal(&mut self, id: u32) -> SysResult<&mut Event> {
        self.events.get_mut(&id).filter(|_| id < FIRST_SYSTEM_ID).ok_or(Errno::EINVAL)
    }

    pub fn set(&mut self, id: u32) -> SysResult<()> {
        self.signal(id)?.set();
        self.news = true;
        Ok(())
    }

    pub fn reset(&mut self, id: u32) -> SysResult<()> {
        self.signal(id).map(|event| event.signalled = false)
    }

    /// Sets every event of a kind of exception. Returns whether there is any.
    pub fn raise(&mut self, kind: u32, data: &[u8]) -> bool {
        let mut any = false;
        for event in self.events.values_mut().filter(|event| event.kind == kind) {
            cast_slice_mut(&mut event.exception)[..data.len()].copy_from_slice(data);
            event.set();
            any = true;
        }
        self.news = true;
        any
    }

    /// Something else that a call may be waiting for has happened.
    pub fn announce(&mut self) {
        self.news = true;
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.news)
    }

    /// A wait that goes on changes nothing but the timeout, which it lowers as KFD does before a restart.
    pub fn wait(
        &mut self,
        call: &mut WaitEvents,
        client: &dyn Client,
        waited: Duration,
    ) -> SysResult<Poll<()>> {
        if call.num_events > 2 * uapi::SIGNAL_EVENT_LIMIT {
            return Err(Errno::ENOMEM);
        }
        let mut list = vec![EventData::zeroed(); call.num_events as usize];
        client.read(call.events_ptr, cast_slice_mut(&mut list))?;
        let mut ready = Vec::new();
        for (index, entry) in list.iter().enumerate() {
            let event = self.events.get(&entry.event_id).ok_or(Errno::EINVAL)?;
            let has_aged = event.kind == uapi::EVENT_SIGNAL && ![0, event.age].contains(&entry.data[0]);
            ready.extend((event.signalled || has_aged).then_some(index));
        }
        if ready.len() < list.len() && (call.wait_for_all != 0 || ready.is_empty()) {
            if call.timeout != FOREVER {
                call.timeout = call.timeout.saturating_sub(waited.as_millis().try_into().unwrap_or(u32::MAX));
            }
            call.wait_result = uapi::WAIT_TIMEOUT;
            return Ok(if call.timeout == 0 { Poll::Ready(()) } else { Poll::Pending });
        }
        for index in ready {
            let entry = &mut list[index];
            let event = self.events.get_mut(&entry.event_id).ok_or(Errno::EINVAL)?;
            event.signalled &= !event.auto_reset;
            match event.kind {
                uapi::EVENT_MEMORY | uapi::EVENT_HW_EXCEPTION => entry.data = event.exception,
                uapi::EVENT_SIGNAL if entry.data[0] != 0 => entry.data[0] = event.age,
                _ => {}
            }
        }
        client.write(call.events_ptr, cast_slice_mut(&mut list))?;
        call.wait_result = uapi::WAIT_COMPLETE;
        Ok(Poll::Ready(()))
    }
}

impl Event {
    fn set(&mut self) {
        self.signalled = true;
        self.age += 1;
    }
}
