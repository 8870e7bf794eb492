//! A TCP connection to whichever of a name's addresses answers first.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{AddressFamily, sockopt};

use super::obstacle::exhausted;
use crate::ssh::deadline::Deadline;
use crate::ssh::native::config::{Family, HostConfig};
use crate::wait::{Bell, Readiness};
use crate::{ErrorKind, Failure};

/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) async fn dial(config: &HostConfig, deadline: &Deadline) -> Result<OwnedFd, Failure> {
    let mut addresses = resolve(config, deadline).await?;
    addresses.retain(|address| match config.family {
        Family::Any => true,
        Family::V4 => address.is_ipv4(),
        Family::V6 => address.is_ipv6(),
    });
    race(&addresses, deadline).await?.map_err(|error| {
        let (host, port) = (&config.host, config.port);
        let message = format!(
            "can't connect to {host} port {port}: {error}; check the address, and that an SSH \
             server listens there"
        );
        Failure::new(ErrorKind::Connect, message)
    })
}

async fn resolve(config: &HostConfig, deadline: &Deadline) -> Result<Vec<SocketAddr>, Failure> {
    if let Ok(address) = config.host.parse::<IpAddr>() {
        return Ok(vec![(address, config.port).into()]);
    }
    // The resolver takes no timeout, so it is left behind on a thread if it is slow.
    let ((sender, receiver), bell) = (mpsc::channel(), Bell::new().map_err(exhausted)?);
    let (place, theirs) = ((config.host.clone(), config.port), bell.clone());
    let resolver = std::thread::Builder::new().spawn(move || {
        let _ = sender.send(place.to_socket_addrs());
        theirs.ring();
    });
    resolver.map_err(exhausted)?;
    let found = loop {
        if let Ok(found) = receiver.try_recv() {
            break found;
        }
        deadline.check("the name to be resolved")?;
        bell.wait_or(Readiness::default(), deadline.end()).await;
    };
    found.map(Iterator::collect).map_err(|error| {
        let host = &config.host;
        let message = format!("can't resolve {host:?}: {error}; check the name and ssh_config");
        Failure::new(ErrorKind::Connect, message)
    })
}

async fn race(
    addresses: &[SocketAddr],
    deadline: &Deadline,
) -> Result<io::Result<OwnedFd>, Failure> {
    let mut untried = addresses.iter();
    let mut pending = Vec::new();
    let mut next_at = Instant::now();
    let mut last_error = io::Error::other("it has no address of the configured AddressFamily");
    loop {
        if Instant::now() >= next_at || pending.is_empty() {
            match untried.next().map(begin) {
                Some(Ok(socket)) => pending.push(Arc::new(socket)),
                Some(Err(error)) => {
                    last_error = error.into();
                    continue;
                }
                None if pending.is_empty() => return Ok(Err(last_error)),
                None => {}
            }
            next_at = match untried.len() {
                0 => deadline.end(),
                _ => deadline.end().min(Instant::now() + HEAD_START),
            };
        }
        deadline.check("a TCP connection")?;
        let answer = || (pending.iter()).fold(Readiness::default(), Readiness::or_writable);
        if let Err(error) = answer().wait(next_at).await {
            return Ok(Err(error));
        }
        let answered = answer().first_ready();
        if let Some(index) = answered {
            let socket = Arc::into_inner(pending.remove(index)).expect("no wait holds it");
            match sockopt::socket_error(&socket).flatten() {
                Ok(()) => return Ok(Ok(socket)),
                Err(error) => (last_error, next_at) = (error.into(), Instant::now()),
            }
        }
    }
}

fn begin(address: &SocketAddr) -> rustix::io::Result<OwnedFd> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = crate::platform::stream_socket(family)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    match rustix::net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_later_address_wins_over_a_refusing_one_and_a_silent_one() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        // A port that is connected from, and not listened on, refuses.
        let (silent, good) = (listen(), listen());
        rustix::net::listen(&silent, 0).unwrap();
        let fills_the_backlog = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
        let addresses = [
            fills_the_backlog.local_addr(),
            silent.local_addr(),
            good.local_addr(),
        ];
        let addresses = addresses.map(Result::unwrap);
        let deadline = Deadline::after(Duration::from_secs(60));
        let raced = crate::wait::blocking(race(&addresses, &deadline));
        let socket = TcpStream::from(raced.unwrap().unwrap());
        assert_eq!(socket.peer_addr().unwrap(), addresses[2]);
    }
}
