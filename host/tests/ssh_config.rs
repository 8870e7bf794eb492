//! What `Client` makes of ssh_config, as far as that needs neither ssh nor a server.
#![cfg(feature = "ssh2")]

use std::io::Write;

use bsup_host::ssh::{Client, Description, Destination, Transport};
use bsup_host::{ErrorKind, Failure};

/// Describes `web` under `config`, in which `SELF` stands for the file's own path.
fn describe(config: &str) -> Result<Description, Failure> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let config = config.replace("SELF", file.path().to_str().unwrap());
    let isolated = "Host *\nUser app\nUserKnownHostsFile none\nGlobalKnownHostsFile none\n\
                    IdentityFile none";
    write!(file, "{config}\n{isolated}").unwrap();
    let client = Client::default().config_file(file.path());
    client.transport(Transport::Ssh2).describe(&"web".parse()?)
}

#[test]
fn ssh2_refuses_a_setting_that_it_cannot_honour_and_names_it() {
    for setting in [
        "BindAddress 10.0.0.1",
        "CanonicalizeHostname yes",
        "CheckHostIP yes",
        "Ciphers rot13",
        "GSSAPIKeyExchange yes",
        "HostKeyAlgorithms ssh-ed25519-cert-v01@openssh.com",
        "KexAlgorithms sntrup761x25519-sha512@openssh.com",
        "KnownHostsCommand /bin/lookup",
        "MACs umac-128-etm@openssh.com",
        "PKCS11Provider /lib/card.so",
        "PubkeyAuthentication host-bound",
        "RekeyLimit default 1h",
        "RevokedHostKeys /etc/ssh/revoked",
        "SetEnv TARGET=%h",
        "StrictHostKeyChecking maybe",
        "VerifyHostKeyDNS yes",
    ] {
        let failure = describe(setting).unwrap_err();
        assert_eq!(failure.kind, ErrorKind::Config);
        let keyword = setting.split(' ').next().unwrap();
        assert!(failure.message.contains(keyword), "{failure}");
        assert!(describe(&format!("Host other\n{setting}")).is_ok());
    }
}

#[test]
fn what_is_not_understood_is_never_passed_over() {
    for config in [
        "Host other\nFutureSafeguard yes",
        "Match localnetwork 10.0.0.0/8",
        "Host \"a",
        "HostName \"\"",
    ] {
        let failure = describe(config).unwrap_err();
        assert!(failure.message.contains(" line "), "{failure}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = describe("\u{feff}Host web \r\n\tPort 23\r\n").unwrap();
    assert_eq!(saved.port, 23);
    assert_eq!(saved, describe("Host web\nPort 23").unwrap());
}

#[test]
fn lines_that_end_in_a_bare_return_are_refused() {
    let failure = describe("Port 24\n# hosts\rHost web\rUser db\r").unwrap_err();
    assert_eq!(failure.kind, ErrorKind::Config);
    assert!(failure.message.contains("line 2 has a carriage return"));
}

#[test]
fn a_file_that_includes_itself_is_missing_or_never_ends_is_refused() {
    let failure = describe("Include SELF SELF SELF").unwrap_err();
    assert!(failure.message.contains("includes itself"), "{failure}");
    for path in ["/no/such/file", "/dev/zero"] {
        let client = Client::default().config_file(path);
        let failure = client.describe(&"web".parse().unwrap()).unwrap_err();
        assert!(failure.message.contains(path), "{failure}");
    }
}

#[test]
fn a_name_that_a_shell_or_ssh_would_act_on_is_refused() {
    for host in ["-oProxyCommand=id", "a;id", "$(id)", "a b", ""] {
        let destination = Destination {
            host: host.into(),
            ..Destination::default()
        };
        let client = Client::default().config_file("none");
        let failure = client.describe(&destination).unwrap_err();
        assert_eq!(failure.kind, ErrorKind::InvalidRequest);
    }
}
