//! From a resolved host to a running command: on the host's latest login, or else on a new one.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::caches::Caches;
use super::config::{HostConfig, Proxy};
use super::connection::Connection;
use super::handshake::handshake;
use super::kerberos::Ticket;
use super::lessons::Topic;
use super::login::Login;
use super::obstacle::Obstacle;
use super::pipe::{ChannelPipe, Unstarted};
use super::resolved::ResolvedHost;
use super::shared::SharedConnection;
use super::trust::{Search, Trusted};
use super::wire::Wire;
use crate::ssh::deadline::Deadline;
use crate::ssh::failures::{AFTER_NO_COMMAND, AFTER_NO_VERDICT};
use crate::ssh::login_slot::{LatestLogin, LoginTimes, Opened, Reuse};
use crate::ssh::secrets::Secrets;
use crate::transport::Pipe;
use crate::wait::{BoxFuture, blocking};
use crate::{ErrorKind, Failure};

/// What leads to the first server on the way.
pub(super) enum FirstHop {
    Tcp(OwnedFd),
    ProxyCommand(Box<dyn Pipe>),
}

pub(super) struct Establisher<'a> {
    pub(super) caches: &'a Caches,
    pub(super) secrets: Secrets<'a>,
    pub(super) deadline: &'a Deadline,
    pub(super) reach_first_hop: &'a (dyn Fn() -> BoxFuture<'a, Result<FirstHop, Failure>> + Sync),
}

impl Establisher<'_> {
    /// Gives `line` to a login shell on `host`.
    pub(super) async fn open(
        &self,
        host: &ResolvedHost,
        line: &str,
        reuse: Reuse<'_>,
    ) -> Result<Opened, Obstacle> {
        let deadline = self.deadline;
        let mut turn = reuse.take_turn(deadline);
        if let Some(shared) = turn.latest.connection.upgrade() {
            let (sooner, pause) = turn.latest.time_to_join(deadline);
            let joined = ChannelPipe::open(shared, &sooner).await;
            drop(pause);
            match joined {
                Ok(pipe) => {
                    tracing::info!("joining the login that is open");
                    return match self.start(pipe, turn.end(), host, line).await {
                        Ok(opened) => Ok(opened),
                        Err(Unstarted::Unanswered(failure)) => Err(failure.into()),
                        Err(declined) => Err(self.explain(declined).into()),
                    };
                }
                Err(Unstarted::Declined(_)) if !reuse.may_log_in => {}
                // It is full, or has gone silent or ended.
                Err(_) => turn.latest.connection = Weak::new(),
            }
        }
        reuse.allow_new_login()?;
        let logged_in = self.log_in(host).await?;
        // A jump host's tunnel keeps its own 2 MiB, so a wider window inside it would gain nothing.
        let round_trip = logged_in.round_trip.filter(|_| host.jump_host.is_none());
        let shared = Arc::new(SharedConnection::new(logged_in));
        let connection = Arc::downgrade(&shared);
        let asked_at = Instant::now();
        let pipe = ChannelPipe::open(shared, deadline).await;
        let pipe = pipe.map_err(|why| self.explain(why))?;
        turn.latest = LatestLogin {
            connection,
            ..LatestLogin::finished(deadline)
        };
        turn.latest.times.round_trip = round_trip.unwrap_or_default().min(asked_at.elapsed());
        let started = self.start(pipe, turn.end(), host, line).await;
        Ok(started.map_err(|why| self.explain(why))?)
    }

    async fn start(
        &self,
        pipe: ChannelPipe,
        mut login: LoginTimes,
        host: &ResolvedHost,
        line: &str,
    ) -> Result<Opened, Unstarted> {
        let asked_at = Instant::now();
        pipe.start(line, &host.config.environment, self.deadline)
            .await?;
        // Each step of the login may have taken two round trips, or the server much work.
        login.round_trip = login.round_trip.min(asked_at.elapsed());
        Ok(Opened::new(pipe, login))
    }

    /// Why a server that has just let us in runs no command.
    fn explain(&self, why: Unstarted) -> Failure {
        let message = match why {
            Unstarted::Declined(error) => format!(
                "we were let in, and then heard {:?}; {AFTER_NO_COMMAND}",
                error.message()
            ),
            Unstarted::Unanswered(failure) if self.deadline.left().is_zero() => return failure,
            // sshd hangs up here when it can't set up the account's session, and would do so again.
            Unstarted::Unanswered(_) => {
                format!("the server let us in and then hung up; {AFTER_NO_VERDICT}")
            }
        };
        Failure::new(ErrorKind::Login, message)
    }

    async fn log_in(&self, host: &ResolvedHost) -> Result<Connection, Obstacle> {
        let logged_in = async {
            let (mut connection, trusted) = self.connect(host).await?;
            let secrets = self.secrets.in_batch_mode(host.config.login.batch);
            let login = Login {
                connection: &mut connection,
                config: &host.config,
                secrets: secrets.for_jump_host(host.is_jump_host),
                deadline: self.deadline,
                keyring: host.keyring.clone(),
                trusted,
                may_have_ticket: host.ticket != Ticket::Absent,
                may_use_ssh: host.may_use_ssh,
            };
            login.run().await.map(|()| connection)
        };
        (logged_in.await).inspect_err(|obstacle| self.caches.learn_from(obstacle, host))
    }

    /// Connects, exchanges keys and judges the host's key.
    async fn connect(&self, host: &ResolvedHost) -> Result<(Connection, Trusted), Obstacle> {
        let (config, known_hosts) = (&host.config, &self.caches.known_hosts);
        let (lessons, topic) = (&self.caches.lessons, Topic::SearchAllHashedNames);
        let identity = &host.identity();
        // A ProxyCommand may record the host's key, as FreeIPA's does. So known_hosts is read
        // when ssh reads it: once the proxy is up, and again once the server has shown its key.
        let proxy_may_record = matches!(config.proxy, Proxy::Command(_));
        let mut search = match lessons.recall(topic, identity) {
            Some(_) => Search::Complete,
            None => Search::Quick,
        };
        loop {
            let mut connection = Connection::new(self.wire_to(host).await?)?;
            let mut records = known_hosts.records(config, search)?;
            // ssh applies ConnectTimeout up to the end of the key exchange.
            let sooner = self.deadline.within(config.connect_timeout);
            let key = handshake(&mut connection, config, &records.algorithms(), &sooner).await?;
            if proxy_may_record {
                known_hosts.check_usable(config)?;
                records = known_hosts.records(config, search)?;
            }
            // Many new hosts queue for the lock on known_hosts.
            if let Some(trusted) = self.deadline.paused(|| records.verify(&key))? {
                return Ok((connection, trusted));
            }
            lessons.learn(
                topic,
                identity,
                "the host's recorded key is of a less usual type",
            );
            search = Search::Complete;
        }
    }

    async fn wire_to(&self, host: &ResolvedHost) -> Result<Wire, Obstacle> {
        let Some(jump_host) = &host.jump_host else {
            return Ok(match (self.reach_first_hop)().await? {
                FirstHop::Tcp(socket) => Wire::socket(socket, true),
                FirstHop::ProxyCommand(proxy) => Wire::over(proxy),
            });
        };
        blocking(async { self.tunnel(jump_host, &host.config) })
    }

    fn tunnel(&self, jump_host: &ResolvedHost, target: &HostConfig) -> Result<Wire, Obstacle> {
        let log_in = || {
            let connection = blocking(self.log_in(jump_host));
            connection.map_err(|obstacle| obstacle.at_jump_host(&jump_host.config.host))
        };
        let jump_hosts = &self.caches.jump_hosts;
        jump_hosts.tunnel(&jump_host.identity(), target, self.deadline, log_in)
    }
}
