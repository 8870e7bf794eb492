//! Choosing hosts.

use std::fs;

use serde_json::json;

use crate::support::{PRETEND, in_world, sh};

#[test]
fn no_hosts_is_a_usage_error_and_nothing_runs() {
    in_world(|_| {
        fs::write("empty", "# nobody\n").unwrap();
        fs::write("inventory", "[web]\na\n[idle]\n").unwrap();
        fs::write("table", "Host,IP\nweb01,10.0.0.1\n").unwrap();
        for (targets, cause) in [
            ("", "--local"),
            ("-w \"$UNSET\"", "empty"),
            ("-w a -w \"$UNSET\"", "empty"),
            ("--hostfile empty", "empty: it names no host"),
            ("--inventory inventory --group wbe", "choose from"),
            ("--inventory inventory --group idle", "no hosts"),
            ("--inventory inventory --group \"$UNSET\"", "no group"),
            ("--inventory inventory --group web -w a", "use a limit"),
            ("--hostfile table", "looks like the title of a column"),
            ("-w a -x a", "-x"),
            ("--retry /dev/null", "results to retry are empty"),
            ("--hosts=-oProxyCommand=id", "not a host"),
            ("-w ../a", "not a host"),
            ("-w 'n[1-99999999999]'", "smaller range"),
        ] {
            sh(&format!(
                "bsupctl run {PRETEND} {targets} -- touch /tmp/ran"
            ))
            .exits(2)
            .says(cause);
        }
        assert!(!fs::exists("/tmp/ran").unwrap());
    });
}

#[test]
fn hosts_shows_the_selection() {
    in_world(|_| {
        fs::write("list", "\u{feff}db1 \r\nweb02\r\n").unwrap();
        let hosts = "bsupctl hosts -w 'web[01:04]' --hostfile list -x web03";
        sh(hosts).exits(0).prints("web01\nweb02\nweb04\ndb1\n");
        sh(&format!("{hosts} --fold")).prints("db1,web[01-02,04]\n");
    });
}

#[test]
fn an_inventory_says_where_to_log_in_and_results_keep_its_names() {
    in_world(|world| {
        let port = world.sshd().start().port();
        let line = format!("front ansible_host=127.0.0.1 ansible_port={port} ansible_user=app");
        fs::write("inventory", line).unwrap();
        let listed = &sh("bsupctl hosts --inventory inventory --json").json()[0];
        assert_eq!(
            (&listed["host"], &listed["port"]),
            (&"front".into(), &port.into())
        );
        let ran = sh("bsupctl run --inventory inventory --transport openssh -- id -un");
        ran.exits(0).prints("front: app\n");
    });
}

#[test]
fn ansibles_defaults_and_variables_come_from_where_it_would_be_run() {
    in_world(|_| {
        fs::create_dir_all("project/group_vars").unwrap();
        fs::write("inventory", "[web]\na role=front\n").unwrap();
        fs::write("project/group_vars/web.yml", "workers: 4\n").unwrap();
        let config = "[defaults]\nremote_user = deploy\nremote_port = 2200\n";
        fs::write("project/ansible.cfg", config).unwrap();
        let hosts = "bsupctl hosts --inventory ../inventory --json --vars";
        let listed = &sh(&format!("cd project; ANSIBLE_REMOTE_PORT=2201 {hosts}")).json()[0];
        let expected = json!({
            "host": "a", "address": "a", "user": "deploy", "port": 2201, "identity_file": null,
            "vars": {"role": "front", "workers": 4},
        });
        assert_eq!(listed, &expected);
        let listed = &sh(&format!("cd project; chmod o+w .; {hosts}")).json()[0];
        assert_eq!(listed["user"], json!(null));
    });
}

#[test]
fn each_name_of_an_inventory_keeps_its_own_files_and_results() {
    in_world(|_| {
        let names = ["db", "DB", "Web server", "dc1/web1", "../up"];
        let hosts = names.iter().zip(1..);
        let lines = hosts.map(|(name, n)| format!("'{name}' ansible_host=h{n}\n"));
        fs::write("inventory", lines.collect::<String>()).unwrap();
        let run = "bsupctl run --inventory inventory --via 'env AT={host}' -n";
        sh(&format!("{run} --outdir out -c 'echo $AT'")).exits(0);
        for (file, n) in ["db", "DB", "Web server", "dc1%2Fweb1", "%2E.%2Fup"]
            .iter()
            .zip(1..)
        {
            let output = fs::read_to_string(format!("out/{file}.stdout")).unwrap();
            assert_eq!(output, format!("h{n}\n"));
        }

        sh(&format!(
            "{run} --json -c '[ $AT = h1 ] || [ $AT = h5 ]' >results"
        ))
        .exits(1);
        let retry = "bsupctl hosts --inventory inventory --retry results";
        let failed = sh(&format!("{retry} | LC_ALL=C sort"));
        failed.prints("DB\nWeb server\ndc1/web1\n");
        sh(&format!("{retry} --limit 'd*'")).prints("dc1/web1\n");
    });
}
