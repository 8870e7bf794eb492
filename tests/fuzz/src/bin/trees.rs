//! What the other end of a tree's copy may say, and the wildcards of exclusions.
#![no_main]

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bsup::tree::{
    self, Broken, Destination, Excludes, Hashes, Link, Manifest, Order, Reply, Rules, Wire,
};

struct Playback<'a>(&'a [u8]);

impl Link for Playback<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Broken> {
        let count = std::io::Read::read(&mut self.0, buffer).ok();
        count.filter(|&count| count > 0).ok_or(Broken::Closed)
    }

    fn write(&mut self, _: &[u8]) -> Result<(), Broken> {
        Ok(())
    }
}

fn assert_modest(path: &Path) {
    let status = path.symlink_metadata().unwrap();
    assert!(status.is_symlink() || status.mode() & 0o7022 == 0);
    if status.is_dir() && path.as_os_str().len() < 3000 {
        path.read_dir()
            .unwrap()
            .for_each(|it| assert_modest(&it.unwrap().path()));
    }
}

/// Receives a tree as a fetch does, and checks that it stays in its folder.
fn fetch(manifest: &Manifest, wire: &mut Wire) {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("host");
    fs::create_dir(&path).unwrap();
    let (folder, name) = (File::open(&path).unwrap(), CString::from(c"."));
    let destination = Destination {
        parent: Some(folder.as_fd()),
        name: &name,
        base: None,
        is_frozen: false,
        was_interrupted: false,
        uid: path.metadata().unwrap().uid(),
        is_download: true,
    };
    let hashes = &mut Hashes::new(|| 0);
    let _ = tree::receive(
        manifest,
        &destination,
        &Rules::default(),
        hashes,
        wire,
        &mut (),
    );
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
    path.read_dir()
        .unwrap()
        .for_each(|it| assert_modest(&it.unwrap().path()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else {
        return;
    };
    let mut playback = Playback(bytes);
    let wire = &mut Wire::new(&mut playback);
    match choice % 4 {
        0 => Manifest::read(wire).iter().for_each(|it| fetch(it, wire)),
        1 => _ = Order::read(wire),
        2 => {
            while let Ok(reply) = Reply::read(wire, 100) {
                if let Reply::Wants(wanted) = reply {
                    assert!(wanted.is_sorted_by(|a, b| a < b) && wanted.last() < Some(&100));
                }
            }
        }
        _ => {
            let (pattern, path) = bytes.split_at(bytes.len() / 2);
            Excludes(vec![pattern.into()]).matches(path, choice > 127);
        }
    }
});
