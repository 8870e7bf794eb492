//! A sandboxed command, beside a bare container with the same restrictions.

#[path = "../../tests/sandbox/engine.rs"]
#[expect(dead_code, reason = "the sandbox's tests use the rest")]
mod engine;

use bsup_tests::Rig;

use crate::race::{Race, words};

const RESTRICTIONS: &str = "--log-driver=none --network=none --read-only --cap-drop=ALL \
    --security-opt=no-new-privileges --user=65534:65534 --memory=512m --memory-swap=512m \
    --pids-limit=256 --cpus=1 --tmpfs=/tmp:exec,size=64m";

pub fn run() {
    engine::with_docker_in(Rig::docker().bsupctl(), |_, engine| {
        let (image, code) = (&engine.image, engine.code.display());
        let mut race = Race::default();
        let bare =
            format!("docker run --rm -i {RESTRICTIONS} -v {code}:/code:ro -w /code {image} true");
        race.enter_process("`docker run`, with the same restrictions", words(&bare), "");
        let mut bsupctl = words(&format!(
            "bsupctl sandbox --image {image} --dir {code} -- true"
        ));
        race.enter("`bsupctl sandbox`", move || {
            let output = bsupctl.output().unwrap();
            assert!(output.status.success(), "{output:?}");
        });
        race.run("`true` in a busybox container", 30, 1);
    });
}
