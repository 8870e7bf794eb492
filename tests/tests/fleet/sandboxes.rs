//! `bsupctl sandbox` on several hosts.

use bsup_tests::Rig;

use crate::engine::with_docker_in;
use crate::support::sh;

#[test]
#[ignore = "needs tests/run"]
fn every_hosts_docker_sandbox_gets_the_input_and_the_variables() {
    with_docker_in(Rig::docker().bsupctl(), |_, engine| {
        let (image, code) = (&engine.image, engine.code.display());
        let sandbox = format!(
            "bsupctl sandbox --via 'env LC_HOST={{host}}' -w a,b -f 1 --image {image} --dir {code}"
        );
        let flags = r#"--env A=1 --send-env B -c 'test "$A $B $(cat)" = "1 2 three"'"#;
        let ran = sh(&format!("echo three | B=2 {sandbox} {flags}"));
        assert_eq!(ran.exits(0).json().len(), 2);
        let ran = sh(&format!("echo three | B=2 {sandbox} -n {flags}"));
        assert_eq!(ran.exits(1).json().len(), 2);
        let bare = sh(&format!("{sandbox} --env HOME -c :"));
        bare.exits(2).says("--send-env");
        let lost = sh(&format!("{sandbox} -c : >/dev/full"));
        lost.exits(125).says("can't write");
    });
}
