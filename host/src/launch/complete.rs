//! Seeing a launch through sudo and placement, once its transport is open.

use std::io::ErrorKind::WouldBlock;
use std::time::{Duration, Instant};

use secrecy::zeroize::Zeroizing;

use super::begin::{Begun, Starting};
use super::launcher::{Attempt, Launched, Launcher, ShimSource, cancelled};
use super::startup::{Event, Greeting, Stage, Startup};
use crate::broker::Loan;
use crate::report::{ErrorKind, Failure};
use crate::ssh::LoginTimes;
use crate::time::later;
use crate::transport::Pipe;
use crate::wait::Bell;

impl Launcher {
    /// Goes on until the shim has started. `wanted` is asked whether to, whenever `bell` rings.
    pub(crate) async fn complete(
        &self,
        begun: Begun,
        bell: &Bell,
        wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Launched, Failure> {
        let mut starting = match begun {
            Begun::Borrowed(launched) => return Ok(*launched),
            Begun::Starting(starting) => starting,
        };
        let greeting = match self.await_shim(&mut starting, bell, wanted).await {
            Err(_) if starting.loan.as_ref().is_some_and(Loan::broker_died) => {
                let alone = Attempt {
                    may_use_broker: false,
                    ..starting.attempt
                };
                let again = Box::pin(self.begin(&starting.host, &starting.identity, alone));
                let again = again.await?;
                return Box::pin(self.complete(again, bell, wanted)).await;
            }
            greeting => greeting?,
        };
        let own = LoginTimes::now(starting.began_at.elapsed());
        let login = starting.opened.login.unwrap_or(own);
        let took = login.took.max(own.took);
        Ok(Launched {
            pipe: starting.opened.pipe,
            greeting,
            login: LoginTimes { took, ..login },
            idle_since: None,
            loan: starting.loan,
        })
    }

    async fn await_shim(
        &self,
        starting: &mut Starting,
        bell: &Bell,
        wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Greeting, Failure> {
        let (pipe, startup) = (&mut *starting.opened.pipe, &mut starting.startup);
        let (attempt, host, identity) = (starting.attempt, &starting.host, &starting.identity);
        let mut span = std::mem::replace(&mut starting.span, tracing::Span::none());
        // This buffer may hold sudo's password, so it is wiped when it is dropped.
        let mut unwritten =
            Zeroizing::new(std::mem::take(&mut starting.opened.preamble).into_bytes());
        let mut buffer = vec![0; 1024];
        let mut stage = None;
        let mut deadline = Instant::now();
        loop {
            if stage.replace(startup.stage()) != Some(startup.stage()) {
                let patience = self.patience(startup.stage(), attempt);
                deadline = later(Instant::now(), patience);
                span = match (startup.stage(), span) {
                    (Stage::Connecting, span) => span,
                    (Stage::Elevating, _) => tracing::info_span!("elevate", host, %identity),
                    (Stage::Placing, _) => tracing::info_span!("place", host, %identity),
                };
            }
            if let Some(event) = startup.next_event()? {
                match event {
                    Event::Progress => {}
                    Event::PasswordWanted => unwritten = self.password_line(),
                    Event::ShimWanted(cpu) => {
                        tracing::info!(parent: &span, ?cpu, "sending the shim");
                        unwritten = self.shims.image(cpu)?.to_vec().into();
                    }
                    Event::Started(greeting) => {
                        tracing::info!(parent: &span, shim = %greeting.shim, "started");
                        return Ok(greeting);
                    }
                }
                continue;
            }
            while !unwritten.is_empty() {
                match pipe.write(&unwritten) {
                    Ok(count) => drop(unwritten.drain(..count)),
                    Err(error) if error.kind() == WouldBlock => break,
                    // The reads below will find the end, and the reason for it.
                    Err(_) => unwritten.clear(),
                }
            }
            let complaint = pipe.read_stderr(&mut buffer);
            let complained = *complaint.as_ref().unwrap_or(&0);
            startup.feed_stderr(&buffer[..complained]);
            match pipe.read(&mut buffer) {
                Ok(count @ 1..) => startup.feed_stdout(&buffer[..count]),
                _ if complained > 0 => {}
                Err(error) if error.kind() == WouldBlock => {
                    if Instant::now() >= deadline {
                        let mut failure =
                            startup.timed_out(self.patience(startup.stage(), attempt));
                        // This is a reconnect, so the same launch has worked before. The network is
                        // the likely cause, and `Connect` has it tried again.
                        if attempt.hurry.is_some() {
                            failure.kind = ErrorKind::Connect;
                        }
                        return Err(failure);
                    }
                    if let Some(ready) = pipe.readiness(!unwritten.is_empty()) {
                        bell.wait_or(ready, deadline).await;
                    }
                    if !wanted() {
                        return Err(cancelled());
                    }
                }
                _ => return Err(self.explain_end(pipe, startup, &mut buffer)),
            }
        }
    }

    /// Why the pipe ended before the sentinel.
    fn explain_end(
        &self,
        pipe: &mut dyn Pipe,
        startup: &mut Startup,
        buffer: &mut [u8],
    ) -> Failure {
        // The reason may be a moment behind the end of stdout.
        let give_up = Instant::now() + Duration::from_millis(500);
        while Instant::now() < give_up {
            match pipe.read_stderr(buffer) {
                Ok(count @ 1..) => startup.feed_stderr(&buffer[..count]),
                Err(error) if error.kind() == WouldBlock => {
                    _ = pipe
                        .readiness(false)
                        .map(|ready| ready.block(Some(give_up)))
                }
                _ => break,
            }
        }
        if let Err(failure) = startup.next_event() {
            return failure;
        }
        match startup.stage() {
            Stage::Connecting => pipe.explain(&startup.noise()),
            Stage::Elevating | Stage::Placing => {
                let printed = startup.noise();
                if let Some(explain) = self
                    .explain_start
                    .as_ref()
                    .filter(|_| !printed.trim().is_empty())
                {
                    return explain(&printed);
                }
                let installed = matches!(self.shim, ShimSource::Started(_));
                startup.ended(pipe.was_cut(), self.sudo_password.is_some(), installed)
            }
        }
    }
}
