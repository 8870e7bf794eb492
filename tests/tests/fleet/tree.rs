//! ClusterShell's tree mode, with each gateway and host in a network namespace of its own.

use std::fs;

use bsup_tests::{Process, Rig, World, wait_until};
use rustix::process::Signal;

use crate::support::{Running, documented, sh, start};

/// Each node, and the only neighbour that can reach it.
const NODES: [(&str, &str); 6] = [
    ("gw1", "admin"),
    ("gw2", "admin"),
    ("web1", "gw1"),
    ("web2", "gw1"),
    ("web3", "gw2"),
    ("web4", "gw2"),
];

/// Builds the network, and returns once every node's sshd listens.
fn start_nodes(world: &World) -> Vec<Running> {
    world.account("root").authorize();
    world.keygen("/tmp/host_key", &["-t", "ed25519"]);
    let key = fs::read_to_string("/tmp/host_key.pub").unwrap();
    world
        .account("root")
        .write(".ssh/known_hosts", format!("gw*,web* {key}"));
    sh("hostname admin && ip netns attach admin $$").exits(0);
    let mut hosts = String::from("127.0.0.1 localhost admin\n");
    let mut servers = Vec::new();
    for (link, (node, parent)) in NODES.iter().enumerate() {
        hosts += &format!("10.9.{link}.2 {node}\n");
        sh(&format!(
            "set -e; ip netns add {node}
             ip -n {parent} link add {node} type veth peer name uplink netns {node}
             ip -n {parent} address add 10.9.{link}.1/24 dev {node}
             ip -n {parent} link set {node} up
             ip -n {node} address add 10.9.{link}.2/24 dev uplink
             ip -n {node} link set uplink up"
        ))
        .exits(0);
        let mut server = start(&format!(
            "exec ip netns exec {node} unshare --uts sh -c 'hostname {node}
             exec /usr/sbin/sshd -D -e -f /dev/null -h /tmp/host_key -o PidFile=none -o UsePAM=yes'"
        ));
        assert!(server.error_line().contains("listening"));
        servers.push(server);
    }
    world.write("/etc/hosts", hosts, 0o644);
    servers
}

#[test]
#[ignore = "needs tests/run"]
fn gateways_run_their_share_and_a_lost_ones_hosts_are_unknown() {
    Rig::real().root().bsupctl().run(|world| {
        let servers = start_nodes(world);
        fs::write("topology.conf", documented("fleet.md", "[routes]")).unwrap();
        let recipe = documented("fleet.md", "clush --topology");
        sh("bsupctl run -w web1 -- true").exits(255);

        world.write("/opt/job", "#!/bin/sh\nhostname\n", 0o755);
        sh(&recipe).exits(0).says("4 hosts: 4 ok");
        for (host, line) in sh("cat results.jsonl").by_host() {
            assert_eq!(line["stdout"], format!("{host}\n"));
        }

        let hang = "#!/bin/sh\ncase $(hostname) in web[34]) exec sleep 100; esac\n";
        world.write("/opt/job", hang, 0o755);
        let running = start(&recipe);
        wait_until("both jobs", || Process::running("sleep 100").len() == 2);
        let on_gateway = sh("ip netns pids gw2").stdout;
        for process in Process::all() {
            if on_gateway.lines().any(|pid| pid == process.pid.to_string()) {
                _ = rustix::process::kill_process(process.pid, Signal::KILL);
            }
        }
        running
            .wait()
            .exits(254)
            .says("unknown, may have run: web[3-4]");
        let merged = sh("bsupctl report -w 'web[1-4]' --json results.jsonl").exits(254);
        assert_eq!(
            merged.outcomes(),
            "web1=exited web2=exited web3=unknown web4=unknown"
        );
        let left_running = Process::running("sleep 100");
        assert_eq!(left_running.len(), 2);
        left_running.iter().for_each(|it| it.signal(Signal::KILL));

        for server in servers {
            server.signal(Signal::TERM);
            server.wait();
        }
    });
}
