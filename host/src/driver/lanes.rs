//! More channels for a connection's input, where one channel's window holds it back.
//!
//! A lane is started like any shim, on the login that is open, and hands its input to the shim that
//! has our runs. One that can't be had is no error: the others carry the stream.

use std::io::ErrorKind::WouldBlock;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use bsup::{Hello, LANE_TAKEN, MAX_LANES, Slot, ToShim};

use super::settings::HostSettings;
use crate::launch::{Attempt, Launched};
use crate::request::Identity;
use crate::transport::Pipe;
use crate::wait::{self, Bell, BoxFuture};

/// How long each stage of a lane's start may take.
const PATIENCE: Duration = Duration::from_secs(10);

type Lane = (u8, Box<dyn Pipe>);

/// A pipe's lanes, apart from lane 0. They stay for as long as it does.
#[derive(Default)]
pub(super) struct Lanes {
    open: Vec<Lane>,
    /// Lanes arrive here as they become ready. They are started only once, and this is `None` until
    /// then.
    arriving: Option<mpsc::Receiver<Lane>>,
}

impl Lanes {
    /// Starts all lanes, unless that has been done. `bell` rings as each becomes [new](Self::take_new).
    pub(super) fn start(
        &mut self,
        settings: &Arc<HostSettings>,
        identity: &Identity,
        hello: Hello,
        bell: &Bell,
    ) {
        // A password may be good for one use, and five failures would lock the account.
        let needs_password =
            *identity != Identity::Operator && settings.launcher.sudo_password.is_some();
        if self.arriving.is_some() || needs_password || settings.timing.connects_once {
            return;
        }
        let (sender, arriving) = mpsc::channel();
        self.arriving = Some(arriving);
        // Nothing cancels a lane's start, so they can all wait on one bell that never rings.
        let Ok(silent) = Bell::new() else { return };
        for lane in 1..MAX_LANES as u8 {
            let (settings, identity) = (Arc::clone(settings), identity.clone());
            let (sender, bell, silent) = (sender.clone(), bell.clone(), silent.clone());
            let _ = wait::spawn(async move {
                let pipe = open(&settings, &identity, Hello { lane, ..hello }, &silent).await;
                let is_open = pipe.is_some();
                tracing::info!(host = settings.name, lane, is_open, "asked for a lane");
                let _ = pipe.map(|pipe| sender.send((lane, pipe)));
                bell.ring();
            });
        }
    }

    /// The number of a lane that the shim has taken since the last call.
    pub(super) fn take_new(&mut self) -> Option<u8> {
        let (lane, pipe) = self.arriving.as_ref()?.try_recv().ok()?;
        self.open.push((lane, pipe));
        Some(lane)
    }

    pub(super) fn get(&mut self, lane: usize) -> Option<&mut Box<dyn Pipe>> {
        let found = self.open.iter_mut().find(|it| usize::from(it.0) == lane);
        found.map(|(_, pipe)| pipe)
    }

    /// Ends the input of each at once. The futures wait for that to go through.
    pub(super) fn release(self) -> Vec<BoxFuture<'static, ()>> {
        Vec::from_iter(self.open.into_iter().map(|(_, pipe)| pipe.release()))
    }
}

async fn open(
    settings: &HostSettings,
    identity: &Identity,
    hello: Hello,
    bell: &Bell,
) -> Option<Box<dyn Pipe>> {
    let attempt = Attempt {
        oldest_login: SystemTime::UNIX_EPOCH,
        may_log_in: false,
        may_use_broker: false,
        hurry: Some(PATIENCE),
    };
    let launcher = &settings.launcher;
    let begun = launcher.begin(&settings.name, identity, attempt).await;
    let launched = launcher.complete(begun.ok()?, bell, &|| true).await;
    offer(launched.ok()?, hello).await
}

/// Has a new shim hand its input over. Returns its pipe if the old one says that it has taken it.
async fn offer(launched: Launched, hello: Hello) -> Option<Box<dyn Pipe>> {
    let (mut pipe, mut unwritten) = (launched.pipe, launched.greeting.nonce.to_vec());
    ToShim::Hello(hello).encode(Slot::default(), &mut |header, payload| {
        unwritten.extend([&header, payload].concat());
    });
    let (deadline, mut answer) = (Instant::now() + PATIENCE, [0]);
    while Instant::now() < deadline {
        if !unwritten.is_empty() {
            match pipe.write(&unwritten) {
                Err(error) if error.kind() == WouldBlock => {}
                written => drop(unwritten.drain(..written.ok()?)),
            }
        }
        match pipe.read(&mut answer) {
            Err(error) if error.kind() == WouldBlock => {}
            read => return (read.ok()? == 1 && answer == [LANE_TAKEN]).then_some(pipe),
        }
        if let Some(ready) = pipe.readiness(!unwritten.is_empty()) {
            ready.wait(deadline).await.ok()?;
        }
    }
    None
}
