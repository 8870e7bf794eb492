//! Starting a test again inside namespaces of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::Duration;

use crate::accounts::OPERATOR_ID;
use crate::leaks::Baseline;
use crate::{OPERATOR, World, files, network, privilege, stdout_of};

/// Set in the second start of a test, the one inside the namespaces.
const INSIDE: &str = "BSUP_TESTS_INSIDE";

const PERSIST: &str = "BSUP_PERSIST";

/// What a test needs of its [`World`].
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Rig {
    pub(crate) real: bool,
    pub(crate) root: bool,
    pub(crate) bsupctl: bool,
    pub(crate) kept: Vec<PathBuf>,
    time_limit: Duration,
}

impl Rig {
    /// A world with stub `sudo` and `ssh`, which needs no privilege and nothing installed.
    ///
    /// Its accounts are one uid under several names, so they are not protected from each other.
    pub fn stub() -> Self {
        Self {
            real: false,
            root: false,
            bsupctl: false,
            kept: vec![workspace().into(), build_folder()],
            time_limit: Duration::from_secs(90),
        }
    }

    /// A world with real accounts, sudo and SSH servers. It needs root and `tests/install`.
    pub fn real() -> Self {
        Self {
            real: true,
            ..Self::stub()
        }
    }

    /// A real world whose root can reach the Docker engine.
    ///
    /// The engine is outside: it sees the machine's files, and the test removes its own containers.
    pub fn docker() -> Self {
        Self::real().root().keep("/run/docker.sock")
    }

    /// Runs the test as root, not as the operator.
    pub fn root(mut self) -> Self {
        self.root = true;
        self
    }

    /// Builds `bsupctl` in the test's own profile, and puts it on the world's `PATH`.
    pub fn bsupctl(mut self) -> Self {
        self.bsupctl = true;
        self
    }

    /// Shows one of the machine's paths in the world, writable, as the workspace already is.
    pub fn keep(mut self, path: impl Into<PathBuf>) -> Self {
        self.kept.push(path.into());
        self
    }

    /// Replaces the 90 seconds after which the test fails and all its processes are killed.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Runs `test` in a new world.
    ///
    /// Call it once, first thing in a `#[test]` or in `main`: what comes before it runs twice.
    /// Of the environment, only `BSUP_*` and `RUST_*` reach the world.
    #[track_caller]
    pub fn run(self, test: impl FnOnce(&World)) {
        match self.try_run(test) {
            Ok(output) => print!("{output}"),
            Err(output) => panic!("the test failed in its world:\n{output}"),
        }
    }

    /// As [`run`](Self::run), but returns what the test printed, as an error if it failed.
    pub fn try_run(self, test: impl FnOnce(&World)) -> Result<String, String> {
        if env::var_os(INSIDE).is_none() {
            return self.start_again();
        }
        files::lay_out(&self);
        network::set_up();
        let world = World::new(&self);
        if !self.root {
            privilege::lower(self.real);
        }
        let baseline = Baseline::take();
        test(&world);
        if env::var_os(PERSIST).is_some() {
            bsup_host::broker::stop().unwrap();
        }
        world.close();
        baseline.assert_nothing_leaked();
        std::process::exit(FINISHED);
    }

    fn start_again(&self) -> Result<String, String> {
        let privileged = rustix::process::geteuid().is_root();
        assert!(
            privileged || !self.real,
            "this test needs root: use tests/run"
        );
        if self.bsupctl {
            build_bsupctl();
        }
        let (user, id) = if self.root {
            ("root", 0)
        } else {
            (OPERATOR, OPERATOR_ID)
        };
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--pid",
            "--kill-child",
            "--mount-proc",
            "--net",
            "--uts",
            "--ipc",
        ]);
        if !self.real {
            unshare.args([format!("--map-user={id}"), format!("--map-group={id}")]);
            unshare.arg("--keep-caps");
        }
        unshare.arg(build_folder().join("rig")).arg("init");
        unshare.arg(self.time_limit.as_millis().to_string());
        unshare.arg(env::current_exe().unwrap());
        // The test harness names each test's thread after it.
        match std::thread::current()
            .name()
            .expect("call this on the test's own thread")
        {
            "main" => unshare
                .args(env::args_os().skip(1))
                .stdout(Stdio::inherit())
                .stderr(Stdio::inherit()),
            test => unshare.args([
                test,
                "--exact",
                "--include-ignored",
                "--nocapture",
                "--quiet",
            ]),
        };
        let ours = |name: &str| name.starts_with("BSUP_") || name.starts_with("RUST_");
        unshare.env_clear();
        unshare.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(ours)));
        unshare.envs([(INSIDE, "1"), ("PATH", files::PATH), ("LANG", "C.UTF-8")]);
        unshare.envs([("USER", user), ("LOGNAME", user), ("SHELL", "/bin/sh")]);
        if is_for_broker() {
            unshare.env(PERSIST, "10m");
        }
        unshare.env("HOME", crate::accounts::home_of(user));
        let output = unshare.output().expect("util-linux's unshare should start");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.status.code() {
            Some(FINISHED) => Ok(text),
            _ => Err(format!("{text}({})", output.status)),
        }
    }
}

/// The exit code of a test that passed. Zero could also mean that no test ran.
const FINISHED: i32 = 42;

/// A test program named like `cli_with_broker` runs another's tests again, under `--persist`.
fn is_for_broker() -> bool {
    let program = env::current_exe().unwrap();
    let name = program.file_name().unwrap().to_string_lossy();
    name.contains("_with_broker-")
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where cargo puts this profile's programs, such as `target/debug`.
pub(crate) fn build_folder() -> PathBuf {
    let program = env::current_exe().unwrap();
    let folder = program
        .ancestors()
        .find(|folder| folder.join("rig").is_file());
    folder
        .expect("the rig's program is missing: cargo build -p bsup-tests")
        .into()
}

/// `cargo test` builds only the programs of the package under test.
fn build_bsupctl() {
    static BUILT: Once = Once::new();
    if env::var_os("BSUP_TESTS_PREBUILT").is_some() {
        return;
    }
    BUILT.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        // With `--workspace`, libraries get the features that they were already built with.
        cargo.args(["build", "--workspace", "--bin", "bsupctl"]);
        if build_folder().ends_with("release") {
            cargo.arg("--release");
        }
        stdout_of(cargo.current_dir(workspace()));
    });
}
