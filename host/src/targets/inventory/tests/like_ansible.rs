//! Each expectation here is what ansible-core 2.19 gave: to a stub in the place of ssh, from
//! `ansible-inventory --list`, or for a limit.

use serde_json::json;

use super::*;

#[track_caller]
fn assert_logins(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(logins(&[("i", text)], "all").unwrap(), *expected, "{text}");
    }
}

fn variables(files: &[(&str, &str)]) -> serde_json::Value {
    let host = selection(files).unwrap().look_up("h").unwrap();
    host.variables().unwrap().into()
}

#[test]
fn a_port_in_a_name_counts_only_at_the_first_mention() {
    assert_logins(&[
        ("h:2201\nh:2202", "h:2201"),
        ("db1 ansible_port=2200\ndb1:22", "db1:2200"),
        ("x\nx:5", "x"),
        ("y:1 ansible_port=2", "y:2"),
        ("z:0", "z"),
        ("[::1]:22\nfe80::1\n[web]:23", "[::1]:22 fe80::1 web:23"),
        ("10.0.0.[1:2]:99", "10.0.0.1:99 10.0.0.2:99"),
    ]);
}

#[test]
fn ranges_are_ansibles() {
    assert_logins(&[
        ("w[08:10]\nn[1:9:4]\ns[:1]", "w08 w09 w10 n1 n5 n9 s0 s1"),
        ("r[y:B]\nv[a:e:4][0:1]", "ry rz rA rB va0 va1 ve0 ve1"),
        ("t[3:1]\nu[1:03]\n[1:2].x", "u1 u2 u3 1.x 2.x"),
        ("[fe80::[3:4]]:22", "[fe80::3]:22 [fe80::4]:22"),
    ]);
}

#[test]
fn a_null_leaves_the_other_spelling_and_hides_a_weaker_value() {
    let host =
        |variables| format!("all: {{vars: {{ansible_user: all}}, hosts: {{h: {variables}}}}}");
    for (variables, login) in [
        ("{ansible_host: x, ansible_ssh_host: null}", "all@x"),
        ("{ansible_user: u, ansible_ssh_user: null}", "u@h"),
        ("{ansible_port: 1, ansible_ssh_port: null}", "all@h:1"),
        ("{ansible_host: null, ansible_user: null}", "h"),
        ("{ansible_user: u, ansible_ssh_user: ''}", "h"),
        ("{ansible_host: '', ansible_ssh_host: y}", "all@y"),
        ("''", "all@h"),
    ] {
        assert_logins(&[(&host(variables), login)]);
    }
    assert_logins(&[("h ansible_user=x\n[all:vars]\nansible_ssh_user=y", "y@h")]);
}

#[test]
fn a_login_is_read_as_ansible_and_then_ssh_read_it() {
    assert_logins(&[
        ("me@m\nme@n ansible_user=you", "me@m you@n"),
        ("q ansible_host=u@r", "u@r"),
        ("dc1/web1 ansible_user=svc$", "svc$@dc1/web1"),
        ("all: {hosts: {web2#x: }}", "web2#x"),
        ("web2#x ansible_host=zz", "web2"),
        ("k ansible_user=a#b", "a@k"),
        ("m ansible_port=22.0\nn ansible_port=0x16", "m:22 n:22"),
        ("o ansible_port=022 ansible_user=007", "007@o:22"),
        ("all: {hosts: {o: {ansible_port: 022}}}", "o:18"),
        ("h\n[all:vars]\nansible_port=22 # c", "h:22"),
        ("my group:\n  hosts:\n    a:", "a"),
    ]);
}

#[test]
fn a_host_named_like_a_group_gives_it_its_variables() {
    assert_logins(&[
        ("[web]\nweb ansible_user=u\nweb2", "u@web u@web2"),
        ("web ansible_user=u\n[web]\nweb2", "u@web web2"),
    ]);
}

#[test]
fn a_name_may_hold_almost_anything() {
    let text = "all:\n  vars: {ansible_host: h}\n  hosts:\n    \
                Web server:\n    dc1/web1:\n    web2#x:\n    dc1/f:22:\n    -x:";
    let files = [
        ("i", text),
        ("host_vars/dc1/web1.yml", "ansible_user: nested"),
        ("host_vars/Web server", "ansible_port: 7"),
    ];
    assert_eq!(logins(&files, "all").unwrap(), "h:7 nested@h h h h");
    let mut selection = selection(&files).unwrap();
    selection.add_group("all").unwrap();
    let names = Vec::from_iter(selection.targets().unwrap().into_iter().map(|it| it.name));
    assert_eq!(
        names,
        ["Web server", "dc1/web1", "web2#x", "dc1/f:22", "-x"]
    );
}

#[test]
fn variables_come_from_the_working_folder_too() {
    let files = [
        ("inv/hosts", "[g]\na\nb"),
        ("inv/group_vars/g.yml", "ansible_user: beside"),
        ("group_vars/all.yml", "ansible_user: here\nansible_port: 9"),
        ("group_vars/g.yml", "[]"),
        ("host_vars/b", "ansible_host: other"),
    ];
    assert_eq!(logins(&files, "g").unwrap(), "beside@a:9 beside@other:9");
}

#[test]
fn ansible_cfg_gives_what_the_inventory_leaves_out() {
    let hosts = "a\nb ansible_user=own ansible_port=1\nc ansible_user=None\nd ansible_user=";
    let config = "[defaults]\nremote_user = \"cfg\" ; c\nRemote_Port: 2022\n\
                  private_key_file = keys/k\n[other]\nremote_port=1";
    let files = [("i", hosts), ("ansible.cfg", config)];
    let expected = "cfg@a:2022 own@b:1 cfg@c:2022 d:2022";
    assert_eq!(logins(&files, "all").unwrap(), expected);
    let target = selection(&files).unwrap().look_up("a").unwrap();
    let key = target.destination.identity_file.unwrap();
    assert!(key.is_absolute() && key.ends_with("keys/k"), "{key:?}");

    let config = "[ssh_connection]\nssh_args = -C\n  -o ProxyJump=bastion";
    let error = logins(&[("i", hosts), ("ansible.cfg", config)], "all").unwrap_err();
    assert!(error.to_string().contains("ProxyJump=bastion"), "{error}");
}

#[test]
fn ini_values_are_python_literals_or_else_text() {
    for (text, value) in [
        ("-5", json!(-5)),
        ("1_000", json!(1000)),
        ("0o17", json!(15)),
        ("1.10", json!(1.1)),
        ("1e3", json!(1000.0)),
        ("007", json!("007")),
        ("1.2.3", json!("1.2.3")),
        ("True", json!(true)),
        ("true", json!("true")),
        ("None", json!(null)),
        ("", json!("")),
        ("'a' \"b\"", json!("ab")),
        (r#""a\nb\x41\101\u00e9\q""#, json!("a\nbAAé\\q")),
        (r#"r"a\b""#, json!("a\\b")),
        (r#"[1, "a", [2,]]"#, json!([1, "a", [2]])),
        ("(1)", json!(1)),
        ("1,2", json!([1, 2])),
        ("a,b", json!("a,b")),
        (r#"{"a": 1, 2: None}"#, json!({"a": 1, "2": null})),
        ("22 # c", json!(22)),
        ("x # c", json!("x # c")),
        ("{{ x }}", json!("{{ x }}")),
    ] {
        let text = format!("h\n[all:vars]\nv = {text}");
        assert_eq!(variables(&[("i", &text)]), json!({"v": value}), "{text}");
    }
    let line = r#"h a="1" b="'1'" c=a\ b d="x\"y\n" e=" x " f='a#b'"#;
    let expected = json!({"a": 1, "b": "1", "c": "a b", "d": "x\"y\\n", "e": " x ", "f": "a#b"});
    assert_eq!(variables(&[("i", line)]), expected);
}

#[test]
fn yaml_values_follow_version_1_1() {
    for (text, value) in [
        ("yes", json!(true)),
        ("y", json!("y")),
        ("0644", json!(420)),
        ("08", json!("08")),
        ("0o17", json!("0o17")),
        ("1:30", json!(90)),
        ("1e3", json!("1e3")),
        ("1.0e+3", json!(1000.0)),
        ("!!str 1", json!("1")),
        ("[a, 1, {b: on}]", json!(["a", 1, {"b": true}])),
        ("!unsafe '{{ x }}'", json!("{{ x }}")),
        (
            "!vault $ANSIBLE_VAULT",
            json!({"__ansible_vault": "$ANSIBLE_VAULT"}),
        ),
    ] {
        let text = format!("all:\n  hosts:\n    h:\n      v: {text}");
        assert_eq!(variables(&[("i", &text)]), json!({"v": value}), "{text}");
    }
    let text = r#"{"all": {"hosts": {"h": {"a": "\ud83d\ude00", "b": 1e3}}}}"#;
    assert_eq!(variables(&[("i", text)]), json!({"a": "😀", "b": 1000.0}));
}

#[test]
fn each_variable_has_the_value_of_its_strongest_source() {
    let hosts = "[b]\nh:22 e=host f=host\n[a]\nh\n[top:children]\na\nb\n\
                 [all:vars]\na=all\nb=all\n[top:vars]\nb=top\nc=top\nm={'x': 1}\n\
                 [a:vars]\nansible_group_priority=2\nc=a\n[b:vars]\nc=b\nd=b\nm={'y': 2}";
    let mut files = vec![
        ("i", hosts),
        ("group_vars/all.yml", "{d: all file, e: all file}"),
        ("host_vars/h.yml", "f: host file"),
    ];
    let expected = json!({
        "a": "all", "b": "top", "c": "a", "d": "all file", "e": "host", "f": "host file",
        "m": {"y": 2}, "ansible_port": 22,
    });
    assert_eq!(variables(&files), expected);
    files.push(("ansible.cfg", "[defaults]\nhash_behaviour=merge"));
    assert_eq!(variables(&files)["m"], json!({"x": 1, "y": 2}));
}

#[test]
fn limits_are_ansibles_patterns() {
    let text = "lone\nfe80::1\ndb\n[web]\nweb0[1:4]\n[db]\ndb1.example.com\ndb02\n\
                [eu]\nweb03\nweb01\ndb02\n[prod:children]\ndb\nweb\n";
    for (pattern, expected) in [
        ("web:&eu", "web01 web03"),
        ("web:&eu:!web03", "web01"),
        ("!web03:web", "web01 web02 web04"),
        ("web, !eu", "web02 web04"),
        ("&eu", "web01 web03 db02"),
        ("!prod", "lone fe80::1 db"),
        ("web01 lone", "lone web01"),
        ("web0*", "web01 web02 web03 web04"),
        ("e*", "web01 web03 db02"),
        ("*.com", "db1.example.com"),
        ("web0[!1]*", "web02 web03 web04"),
        ("~(web|db)0[12]", "web01 web02 db02"),
        ("web[0]:eu[-1]", "web01 db02"),
        ("web[1:2]", "web02 web03"),
        ("web[2:]", "web03 web04"),
        ("prod[0]", "db1.example.com"),
        ("all[3]", "web03"),
        ("fe80::1", "fe80::1"),
        ("lone:nope", "lone"),
        // Alone, the name is the host. After an operator, it is the group.
        ("db", "db"),
        ("&db", "db1.example.com db02"),
    ] {
        let mut selection = selection(&[("i", text)]).unwrap();
        selection.add_group("all").unwrap();
        selection.limit(pattern).unwrap();
        let names = selection.targets().unwrap().into_iter().map(|it| it.name);
        assert_eq!(Vec::from_iter(names).join(" "), expected, "{pattern}");
    }
}
