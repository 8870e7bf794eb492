//! Stubs of ssh and sshd. They talk over TCP, so that a relay can come between them.
//!
//! As with the real ones, the command is no descendant of the client, and when the client dies
//! the command's input ends and its output breaks.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::{Stdio, exit};
use std::sync::Mutex;
use std::thread;

use crate::login::Login;
use crate::{fail, number, shell_code};

// Each frame is one of these, a length and bytes. After `LINE` the client sends bare input.
const USER: u8 = 0;
const LINE: u8 = 1;
const STDOUT: u8 = 2;
const STDERR: u8 = 3;
const EXIT: u8 = 4;

fn send(mut socket: &TcpStream, kind: u8, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&[&[kind][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

fn receive(mut socket: &TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    socket.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    Ok((kind, bytes))
}

/// Hands on each piece as it comes, until either side ends.
fn pump(mut from: impl Read, mut to: impl FnMut(&[u8]) -> io::Result<()>) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && to(&buffer[..count]).is_ok()
    {}
}

/// `ssh [OPTION...] [--] [USER@]HOST WORD...`, where every host is 127.0.0.1.
pub fn client(arguments: &[OsString]) {
    let (mut user, mut port) = (Login::current().name, 22);
    let mut words = arguments
        .iter()
        .map(|word| word.to_str().unwrap())
        .peekable();
    while let Some(option) = words.next_if(|word| word.starts_with('-')) {
        match option {
            "-l" => user = words.next().unwrap().into(),
            "-p" => port = number(&words.next().unwrap().into()),
            "-F" | "-e" | "-i" | "-o" => drop(words.next()),
            "-G" => fail(255, "ssh: the stub reads no configuration"),
            "--" => break,
            _ => {}
        }
    }
    let host = words.next().unwrap();
    let user = host
        .rsplit_once('@')
        .map_or(user.as_str(), |(user, _)| user);
    let line = words.collect::<Vec<_>>().join(" ");
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap_or_else(|error| {
        fail(
            255,
            &format!("ssh: connect to host {host} port {port}: {error}"),
        )
    });
    let _ = converse(&socket, user, &line);
    fail(255, &format!("Connection to {host} closed by remote host."));
}

fn converse(socket: &TcpStream, user: &str, line: &str) -> io::Result<()> {
    socket.set_nodelay(true)?;
    send(socket, USER, user.as_bytes())?;
    send(socket, LINE, line.as_bytes())?;
    let mut input = socket.try_clone()?;
    thread::spawn(move || {
        pump(io::stdin(), |bytes| input.write_all(bytes));
        input.shutdown(Shutdown::Write)
    });
    let mut unbuffered = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    loop {
        match receive(socket)? {
            (STDOUT, bytes) => unbuffered.write_all(&bytes)?,
            (STDERR, bytes) => io::stderr().write_all(&bytes)?,
            (_, code) => exit(code[0].into()),
        }
    }
}

/// `sshd PORT`
pub fn server(arguments: &[OsString]) {
    let listener = TcpListener::bind(("0.0.0.0", number(&arguments[0]))).unwrap();
    eprintln!("Server listening on {}", listener.local_addr().unwrap());
    for socket in listener.incoming().flatten() {
        thread::spawn(move || serve(socket));
    }
}

fn serve(socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let text = || io::Result::Ok(String::from_utf8_lossy(&receive(&socket)?.1).into_owned());
    let (user, line) = (text()?, text()?);
    let Some(login) = Login::find(&user) else {
        send(
            &socket,
            STDERR,
            format!("{user}@127.0.0.1: Permission denied (publickey).\n").as_bytes(),
        )?;
        return send(&socket, EXIT, &[255]);
    };
    eprintln!("Accepted stub for {user}");
    let mut shell = login.command();
    shell
        .args(["setsid", &login.shell, "-c", &line])
        .current_dir(&login.home);
    let mut child = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (input, mut stdin) = (socket.try_clone()?, child.stdin.take().unwrap());
    thread::spawn(move || {
        pump(&input, |bytes| stdin.write_all(bytes));
        drop(stdin);
        // Closing with input unread would reset the connection, and lose output.
        pump(&input, |_| Ok(()));
    });
    let output = Mutex::new(&socket);
    let forward =
        |kind, from: &mut dyn Read| pump(from, |bytes| send(&output.lock().unwrap(), kind, bytes));
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    thread::scope(|scope| {
        scope.spawn(|| forward(STDOUT, &mut stdout.unwrap()));
        scope.spawn(|| forward(STDERR, &mut stderr.unwrap()));
    });
    send(&socket, EXIT, &[shell_code(child.wait()?) as u8])
}
