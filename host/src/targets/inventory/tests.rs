use super::super::Selection;
use super::*;

const INI: &str = "\
lone:2200
[web] # front
web[1:2] ansible_user=deploy note='two words' # trailing
web3 ansible_host=10.0.0.3 ansible_ssh_private_key_file=/keys/web
[db]
db1
[prod:children]
db
web
[prod:vars]
ansible_port = 2222
ansible_user = \"ops\"
[db:vars]
ansible_user=dba
[all:vars]
ansible_user=anyone
";

const YAML: &str = "\
all:
  vars: {ansible_user: anyone}
  hosts:
    lone: {ansible_port: 2200}
  children:
    web:
      hosts:
        web[1:2]:
          <<: &login {ansible_user: deploy}
        web3:
          ansible_host: 10.0.0.3
          ansible_ssh_private_key_file: /keys/web
          secret: !vault |
            $ANSIBLE_VAULT;1.1;AES256
prod:
  vars: {ansible_port: 2222, ansible_user: ops}
  children:
    db:
      hosts: db1
      vars: {ansible_user: dba}
    web:
";

const JSON: &str = r#"{
	"_meta": {"hostvars": {
		"db1": {"ansible_user": "dba", "ansible_port": 2222},
		"lone": {"ansible_user": "anyone", "ansible_port": 2200},
		"web1": {"ansible_user": "deploy", "ansible_port": 2222},
		"web2": {"ansible_user": "deploy", "ansible_port": 2222},
		"web3": {"ansible_user": "ops", "ansible_port": 2222,
			"ansible_host": {"__ansible_unsafe": "10.0.0.3"},
			"ansible_ssh_private_key_file": "/keys/web"}}},
	"all": {"children": ["ungrouped", "prod"]},
	"ungrouped": {"hosts": ["lone"]},
	"web": {"hosts": ["web1", "web2", "web3"]},
	"db": ["db1"],
	"prod": {"children": ["db", "web"]}
}"#;

fn selection(files: &[(&str, &str)]) -> Result<Selection> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Inventory::read(&folder.path().join(files[0].0)).map(Selection::from_inventory)
}

fn logins(files: &[(&str, &str)], group: &str) -> Result<String> {
    let mut selection = selection(files)?;
    selection.add_group(group)?;
    let targets = selection.targets()?;
    let logins = targets.iter().map(|target| target.destination.to_string());
    Ok(logins.collect::<Vec<_>>().join(" "))
}

#[test]
fn every_format_gives_the_same_hosts_however_it_was_saved() {
    let web = "deploy@web1:2222 deploy@web2:2222 ops@10.0.0.3:2222";
    for clean in [INI, YAML, JSON] {
        for text in [clean, &format!("\u{feff}{}", clean.replace('\n', "  \r\n"))] {
            let group = |name| logins(&[("inventory", text)], name).unwrap();
            assert_eq!(group("all"), format!("anyone@lone:2200 {web} dba@db1:2222"));
            assert_eq!(group("prod"), format!("dba@db1:2222 {web}"));
            assert_eq!(group("ungrouped"), "anyone@lone:2200");
        }
    }
}

#[test]
fn a_listed_name_takes_its_settings_and_groups_can_be_excluded() {
    let mut selection = selection(&[("hosts", INI)]).unwrap();
    selection.add_list("me@web3,db1").unwrap();
    selection.exclude_list("db").unwrap();
    let targets = selection.targets().unwrap();
    assert_eq!(targets.len(), 1);
    assert_eq!(targets[0].name, "me@web3");
    assert_eq!(targets[0].destination.to_string(), "me@10.0.0.3:2222");
    assert_eq!(
        targets[0].destination.identity_file,
        Some("/keys/web".into())
    );
    selection.add_list("web").unwrap();
    assert!(
        selection
            .targets()
            .unwrap_err()
            .to_string()
            .contains("--group web")
    );
}

#[test]
fn variables_follow_ansibles_precedence() {
    let siblings = "[b]\nh\n[a]\nh\n[b:vars]\nansible_user=b\n[a:vars]\nansible_user=a\n";
    assert_eq!(logins(&[("i", siblings)], "a").unwrap(), "b@h");
    let raised = format!("{siblings}ansible_group_priority=5");
    assert_eq!(logins(&[("i", &raised)], "a").unwrap(), "a@h");
    let files = [
        (
            "i",
            "[g]\nx\ny ansible_user=line\nz ansible_user=line\n[g:vars]\nansible_user=section",
        ),
        ("group_vars/all/login.yml", "ansible_user: folder"),
        (
            "group_vars/all/vault.yml",
            "$ANSIBLE_VAULT;1.1;AES256\n3133",
        ),
        ("host_vars/z.yaml", "ansible_user: own"),
    ];
    assert_eq!(logins(&files, "g").unwrap(), "folder@x line@y own@z");
}

#[test]
fn a_bad_inventory_is_refused_with_its_cause() {
    let doubling = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = format!("k0: &a0 [x]\n{}", doubling.collect::<String>());
    let deep = format!("all:\n  {}", "- ".repeat(10_000));
    for (text, cause) in [
        ("[g]\na b\n", "i: line 2: \"b\" is not a variable"),
        (
            "[g:children]\ntypo\n",
            "line 2: no section defines the group \"typo\"",
        ),
        ("[g:children]\nh\n[h:children]\ng\n", "loop"),
        ("h ansible_host=-oProxyCommand=x", "no leading -"),
        ("h ansible_port=http", "port \"http\""),
        ("h ansible_host='{{ ip }}'", "template"),
        ("h ansible_connection=local", "add -x h"),
        ("all:\n  host:\n    a:\n", "line 2: \"host\" is not hosts"),
        (
            "all:\n  hosts:\n    a/b:\n",
            "line 3: \"a/b\" is not a host",
        ),
        ("plugin: aws_ec2\n", "ansible-inventory --list"),
        ("#!/bin/sh\n", "ansible-inventory --list"),
        ("{\"all\": [", "not valid YAML or JSON"),
        ("[empty]\n", "has no hosts"),
        (&bomb, "aliases included"),
        (&deep, "nests deeper"),
    ] {
        let message = logins(&[("i", text)], "all").unwrap_err().to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn a_groups_name_cannot_drive_the_terminal() {
    let error = logins(&[("i", "[a\x1bc]\nh\n")], "web").unwrap_err();
    assert!(error.to_string().contains(r"a\u{1b}c"), "{error:?}");
}
