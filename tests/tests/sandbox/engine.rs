//! A world whose files the Docker engine can see, with an image of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use bsup_host::Host;
use bsup_host::sandbox::{Evidence, Sandbox};
use bsup_tests::{Rig, World, stdout_of};
use serde_json::Value;
use tempfile::TempDir;

/// The same path in the world and for the engine.
const SHARED: &str = env!("CARGO_TARGET_TMPDIR");

pub struct Engine {
    folder: TempDir,
    /// Busybox, with `FROM_IMAGE=yes` in its environment.
    pub image: String,
    /// A folder that holds `hello.txt`.
    pub code: PathBuf,
}

pub fn with_docker(test: impl FnOnce(&World, &Engine)) {
    with_docker_in(Rig::docker(), test);
}

pub fn with_docker_in(rig: Rig, test: impl FnOnce(&World, &Engine)) {
    rig.keep(SHARED).run(|world| test(world, &Engine::new()));
}

pub fn docker(arguments: &[&str]) -> String {
    stdout_of(Command::new("/usr/bin/docker").args(arguments))
}

/// The evidence as JSON, which must also read back unchanged.
#[track_caller]
pub fn record(evidence: &Evidence) -> Value {
    let record = serde_json::to_value(evidence).unwrap();
    let read_back: Evidence = serde_json::from_value(record.clone()).unwrap();
    assert_eq!(serde_json::to_value(read_back).unwrap(), record);
    record
}

/// Checks the keys of `expected`, and that the sentence holds `words`.
#[track_caller]
pub fn assert_record(record: &Value, expected: Value, words: &str) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(record.get(key), Some(value), "{key} in {record:#}");
    }
    let sentence = record["evidence"].as_str().unwrap();
    assert!(sentence.contains(words), "no {words:?} in {record:#}");
}

pub fn install_busybox(root: &Path) {
    let bin = root.join("bin");
    fs::create_dir_all(&bin).unwrap();
    fs::copy("/bin/busybox", bin.join("busybox")).unwrap();
    for name in stdout_of(Command::new("busybox").arg("--list")).lines() {
        let _ = symlink("busybox", bin.join(name));
    }
}

/// Makes an archive that a runtime can import, and returns its path.
pub fn pack(root: &Path) -> &'static str {
    let archive = "/tmp/image.tar";
    stdout_of(
        Command::new("tar")
            .arg("-C")
            .arg(root)
            .args(["-cf", archive, "."]),
    );
    archive
}

impl Engine {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(SHARED).unwrap();
        let image = format!("bsup-test-{:016x}", fastrand::u64(..));
        let engine = Self {
            code: folder.path().join("code"),
            folder,
            image,
        };
        symlink(engine.make_folder("cache"), "/root/.cache").unwrap();
        fs::write(engine.make_folder("code").join("hello.txt"), "hello\n").unwrap();
        install_busybox(&engine.make_folder("root"));
        engine.import("latest", "root", &["ENV FROM_IMAGE=yes"]);
        engine
    }

    pub fn make_folder(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Makes another image from one of our folders, and returns its name.
    pub fn import(&self, tag: &str, folder: &str, changes: &[&str]) -> String {
        let archive = pack(&self.make_folder(folder));
        let name = format!("{}:{tag}", self.image);
        let mut import = Command::new("/usr/bin/docker");
        // The label marks the containers too, and keeps each test's image apart.
        import.args(["import", &format!("--change=LABEL {}=1", self.image)]);
        import.args(changes.iter().map(|change| format!("--change={change}")));
        stdout_of(import.args([archive, &name]));
        name
    }

    pub fn sandbox(&self) -> Sandbox {
        Host::local().sandbox(&self.image, &self.code)
    }

    /// The record of a shell's run in the default sandbox.
    pub fn shell(&self, text: &str) -> Value {
        record(&self.sandbox().run(["sh", "-c", text]))
    }

    /// The containers of this test's images, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.list("ps")
    }

    fn list(&self, what: &str) -> Vec<String> {
        let ids = docker(&[what, "-aq", &format!("--filter=label={}", self.image)]);
        ids.lines().map(Into::into).collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let left = self.containers();
        for (remove, ids) in [("rm", &left), ("rmi", &self.list("images"))] {
            let _ = Command::new("/usr/bin/docker")
                .args([remove, "-f"])
                .args(ids)
                .output();
        }
        assert!(
            left.is_empty() || std::thread::panicking(),
            "containers were left: {left:?}"
        );
    }
}
