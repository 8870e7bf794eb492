//! The rig's own tests: a check that can't fail would make every other test worth less.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bsup_tests::{Direction, Fault, PASSWORD, Rig, Server, Sudo, World, stdout_of};

fn sh(text: &str) -> String {
    stdout_of(Command::new("sh").args(["-c", text]))
}

fn ssh(server: &Server, line: &str) -> String {
    let port = server.port().to_string();
    stdout_of(Command::new("ssh").args(["-p", &port, "--", "operator@127.0.0.1", line]))
}

#[test]
fn a_failure_inside_is_a_failure_outside() {
    let output = Rig::stub().try_run(|_| panic!("on purpose")).unwrap_err();
    assert!(output.contains("on purpose"), "{output}");
}

#[test]
fn a_leak_fails_the_test() {
    let leak = |_: &World| {
        sh("setsid sleep 100 >/dev/null 2>&1 &");
        std::mem::forget(fs::File::open("/dev/zero"));
        thread::spawn(|| thread::sleep(Duration::MAX));
    };
    let output = Rig::stub().try_run(leak).unwrap_err();
    for leak in ["sleep 100", "(/dev/zero)", "thread /proc"] {
        assert!(output.contains(leak), "{output}");
    }
}

#[test]
fn a_hang_fails_the_test() {
    let rig = Rig::stub().time_limit(Duration::from_millis(200));
    let output = rig.try_run(|_| drop(sh("sleep 100"))).unwrap_err();
    assert!(output.contains("passed its time limit"), "{output}");
}

fn keeps_to_itself_and_serves_every_identity(world: &World) {
    let denied = world.as_root(|| fs::write("/usr/written-by-a-test", ""));
    assert_eq!(
        denied.unwrap_err().kind(),
        std::io::ErrorKind::ReadOnlyFilesystem
    );
    let everyone = "id -un; sudo -n id -un; sudo -n -u app -- id -un";
    assert_eq!(sh(everyone), "operator\nroot\napp\n");
    assert_eq!(
        sh("grep CapEff /proc/self/status"),
        "CapEff:\t0000000000000000\n"
    );
    let server = world.sshd().start();
    assert_eq!(ssh(&server, everyone), "operator\nroot\napp\n");
    assert_eq!(server.logins(), 1);

    world.sudo(Sudo::Password);
    assert_eq!(sh("sudo -n true || echo refused"), "refused\n");
    fs::write("input", format!("{PASSWORD}\nthe rest")).unwrap();
    let asked = sh("sudo -S -p '<100%%>' cat <input 2>&1");
    assert!(
        asked.contains("<100%>") && asked.ends_with("the rest"),
        "{asked}"
    );
    world.sudo(Sudo::Denied);
    assert_eq!(sh("sudo -S cat <input || echo refused"), "refused\n");
}

#[test]
fn a_stub_world_works() {
    Rig::stub().run(keeps_to_itself_and_serves_every_identity);
}

#[test]
#[ignore = "needs tests/run"]
fn a_real_world_works() {
    Rig::real().run(keeps_to_itself_and_serves_every_identity);
}

#[test]
#[ignore = "needs tests/run"]
fn dropbear_and_sudo_rs_work() {
    Rig::real().run(|world| {
        world.use_sudo_rs();
        assert!(ssh(&world.dropbear(&[]), "sudo -V 2>&1").starts_with("sudo-rs"));
        keeps_to_itself_and_serves_every_identity(world);
    });
}

#[test]
fn bsupctl_is_on_the_path_of_a_test_that_asks() {
    Rig::stub().root().bsupctl().run(|_| {
        let started = Command::new("bsupctl")
            .arg("--version")
            .stdout(Stdio::null())
            .status();
        assert!(started.unwrap().success());
    });
}

#[test]
fn a_relay_delays_silences_and_cuts() {
    Rig::stub().run(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = world.relay(listener.local_addr().unwrap().port());
        let mut client = TcpStream::connect(("127.0.0.1", relay.port())).unwrap();
        let mut server = listener.accept().unwrap().0;
        let mut bytes = [0; 3];

        relay.split();
        relay.delay(Duration::from_millis(100));
        relay.cause_after(Fault::Silence, Direction::Up, 3);
        let sent = Instant::now();
        client.write_all(b"abcdef").unwrap();
        server.read_exact(&mut bytes).unwrap();
        assert!(sent.elapsed() >= Duration::from_millis(50));
        server
            .set_read_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        server.read_exact(&mut bytes).unwrap_err();

        server.set_read_timeout(None).unwrap();
        relay.cause_after(Fault::Cut, Direction::Up, 2);
        relay.resume();
        assert_eq!(std::io::read_to_string(server).unwrap(), "de");
        assert_eq!(client.read(&mut bytes).unwrap(), 0);
    });
}
