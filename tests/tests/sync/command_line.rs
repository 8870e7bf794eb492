//! `bsupctl sync`, and `put` and `get` of several files.

use crate::shell::{PRETEND, documented, in_world, sh};

#[test]
fn a_sync_says_what_it_changed_on_each_host() {
    in_world(|_| {
        sh("mkdir site; echo hi >site/index; touch site/$'odd\\e'").exits(0);
        let sync = |rest: &str| sh(&format!("bsupctl sync {PRETEND} {rest} site www"));
        sync("-w a --compare")
            .exits(0)
            .prints("create .\ncreate index\ncreate \"odd\\u{1b}\"\n");
        sync("-w a")
            .exits(0)
            .prints("")
            .says("a: 3 new, 0 changed, 0 deleted");
        let lines = sync("-w a,b --json").exits(0).by_host();
        assert_eq!(
            [&lines["a"]["changed"], &lines["b"]["changed"]],
            [false, true]
        );
        assert_eq!(lines["b"]["changes"]["bytes"], 3);
        sh("diff -r site hosts/b/www").exits(0);
        sync("-w a --delete --exclude '*'")
            .exits(2)
            .says("nothing to send");
        sync("-w a,b --exclude b").exits(2).says("-x");
        assert_eq!(sync("-w a,b -x b --json").outcomes(), "a=exited");
        sh("bsupctl sync --local missing www")
            .exits(2)
            .says("missing");
    });
}

#[test]
fn several_files_go_to_a_folder_and_come_back() {
    in_world(|_| {
        sh("mkdir -p hosts/{a,b}/etc other; echo 1 >x.conf; echo 2 >y.conf; touch other/x.conf")
            .exits(0);
        let on = |verb: &str, rest: &str| sh(&format!("bsupctl {verb} {PRETEND} -w a,b {rest}"));
        on("put", "x.conf other/x.conf etc")
            .exits(2)
            .says("two files");
        on("put", "other etc/").exits(2).says("bsupctl sync");
        on("put", "x.conf y.conf etc")
            .exits(0)
            .says("a: 2 new, 0 changed");
        on("put", "x.conf y.conf etc").exits(0).says("a: no change");
        on("get", "'etc/*.conf' globbed").exits(0);
        on("get", "-r '~/etc' whole").exits(0);
        sh("cat globbed/a/x.conf whole/b/etc/y.conf").prints("1\n2\n");
        on("get", "'e*' none").exits(1).says("(-r)");
    });
}

#[test]
fn batch_and_steps_copy_trees() {
    in_world(|_| {
        sh("mkdir site; echo hi >site/index; touch site/skip").exits(0);
        let lines = r#"{"sync":{"from":"site","to":"www","exclude":["skip"],"delete":true}}
{"get":{"from":["www"],"to":"back","recursive":true}}"#;
        std::fs::write("steps", lines).unwrap();
        let ran = sh(&format!(
            "bsupctl run {PRETEND} -w a,b --steps steps --json"
        ))
        .exits(0);
        assert_eq!(ran.by_host()["a"]["changed"], true);
        sh("ls back/b/www").prints("index\n");
        let ran = sh(&format!("head -1 steps | bsupctl batch {PRETEND} -w c")).exits(0);
        assert_eq!(ran.json()[0]["changes"]["files"], 1);

        let put = r#"echo '{"put":{"from":"site/index","to":"index"}}' | bsupctl"#;
        for (verb, changed) in [
            ("batch", true),
            ("batch", false),
            ("run --json --steps -", false),
        ] {
            let ran = sh(&format!("{put} {verb} {PRETEND} -w c")).exits(0);
            assert_eq!(ran.json()[0]["changed"], changed);
        }
    });
}

#[test]
fn the_manuals_release_switches_one_link() {
    in_world(|_| {
        let release =
            documented("files.md", "release=").replace("-w 'web[01-20]' --sudo", "--local");
        let release = release
            .replace("/srv/app", "/tmp/app")
            .replace("$(git rev-parse --short HEAD)", "$VERSION");
        for version in ["1", "2"] {
            sh(&format!("mkdir -p build; echo {version} >build/version; VERSION={version}; set -e; {release}")).exits(0);
        }
        sh("cat app/current/version app/releases/1/version").prints("2\n1\n");
    });
}

#[test]
fn a_copier_in_the_folder_of_shims_is_the_one_placed() {
    in_world(|world| {
        let (shims, cpu) = (bsup_host::Shims::default(), std::env::consts::ARCH);
        let (_, shim) = shims.iter().find(|it| it.0 == cpu).unwrap();
        sh("mkdir site shims; touch site/a; bsupctl sync --local site www").exits(0);
        world.write(format!("/tmp/shims/bsup-{cpu}"), shim, 0o755);
        // Bytes after a program's end change its hash, and nothing else.
        let placed = "find ~/.cache/bsup -type f -executable -exec cat {} +";
        sh(&format!("({placed}; echo marked) >shims/bsup-copier-{cpu}")).exits(0);
        sh("bsupctl sync --local --shim-dir shims site again").exits(0);
        sh(&format!("ls again; {placed} | grep -ac marked")).prints("a\n1\n");
    });
}
