mod like_ansible;

use super::*;
use crate::targets::Selection;

const INI: &str = "\
lone:2200
[web] # front
web[1:2] ansible_user=deploy note='two words' # trailing
web3 ansible_host=10.0.0.3 ansible_ssh_private_key_file=/keys/web
[db]
db1 ansible_host=None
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
    let config = Some(folder.path().join("ansible.cfg")).filter(|path| path.exists());
    let mut config = Config::read(config.as_deref(), |_| None)?;
    config.working_folder = Some(folder.path().into());
    Inventory::read_with(&folder.path().join(files[0].0), config).map(Selection::from_inventory)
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
    let error = selection.targets().unwrap_err();
    assert_eq!(error.advice(), Some(&Advice::ChooseGroup("web".into())));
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
        ("all: {hosts: {h: {ansible_host: {{ ip }} }}}", "template"),
        (
            r#"{"all": {"hosts": "h", "vars": {"ansible_user": {"__ansible_vault": "$A"}}}}"#,
            "vault",
        ),
        (
            "all: {hosts: {h: {ansible_user: !vault '$ANSIBLE_VAULT;1.1'}}}",
            "vault",
        ),
        ("h ansible_connection=local", "not SSH; exclude it"),
        ("h ansible_host=", "has the login \"\""),
        ("h ansible_port=", "has the port \"\""),
        ("web[1-3]", "a range is written [01:20]"),
        ("[g:var]\nh", "line 1: \"[g:var]\" is not a section"),
        ("a\nb:\n", "line 2: \"b:\" ends in a colon"),
        (
            "a: {hosts: x}\n---\nb: {hosts: y}",
            "line 3: a second document",
        ),
        ("all:\n  host:\n    a:\n", "line 2: \"host\" is not hosts"),
        (
            "all:\n  hosts:\n    a\x1bc:\n",
            "line 3: \"a\\u{1b}c\" is not a host",
        ),
        ("plugin: aws_ec2\n", "ansible-inventory --list"),
        ("#!/bin/sh\n", "ansible-inventory --list"),
        ("{\"all\": [", "not valid YAML or JSON"),
        ("```yaml\nall:\n", "Markdown fence"),
        ("all:\n  hosts:\u{a0}h\n", "line 2 has a no-break space"),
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

/// The notes on choosing `list` without `excluded`.
fn notes(files: &[(&str, &str)], list: &str, excluded: &str) -> String {
    let mut selection = selection(files).unwrap();
    selection.add_list(list).unwrap();
    selection.exclude_list(excluded).unwrap();
    selection.notes().join("\n")
}

#[test]
fn a_host_that_ansible_reaches_another_way_is_refused_until_that_is_acknowledged() {
    for setting in [
        "ansible_ssh_common_args='-o ProxyJump=bastion' ansible_ssh_extra_args=-C",
        "ansible_ssh_extra_args='-oproxycommand=\"nc %h %p\"'",
        "ansible_ssh_args='-C -o \"User root\"'",
        "ansible_ssh_args='-AJ bastion'",
        "ansible_ssh_args='-F ssh.cfg'",
        "ansible_ssh_args='{{ route }}'",
        "ansible_ssh_executable=./tunnel",
    ] {
        let text = format!("h {setting}");
        let message = logins(&[("i", &text)], "all").unwrap_err().to_string();
        assert!(message.contains("bsup_ignore_ssh_args=true"), "{message}");
        let text = format!("{text}\n[all:vars]\nbsup_ignore_ssh_args=true");
        assert_eq!(logins(&[("i", &text)], "all").unwrap(), "h");
        assert_eq!(notes(&[("i", &text)], "h", ""), "");
    }
}

#[test]
fn what_is_not_used_is_noted_for_the_chosen_hosts() {
    let hosts = "plain ansible_become=no ansible_ssh_args='-C -o ControlMaster=auto'\n\
                 root ansible_become=True\n\
                 tuned ansible_ssh_args='-C -o UserKnownHostsFile=/dev/null'";
    let files = [("i", hosts)];
    assert_eq!(logins(&files, "all").unwrap(), "plain root tuned");
    assert_eq!(notes(&files, "plain,root", "root"), "");
    for (host, words) in [("root", "become"), ("tuned", "ssh_config")] {
        let note = notes(&files, host, "");
        assert!(note.contains(words), "{host}: {note}");
    }
}

#[test]
fn a_vault_file_may_hide_a_login_so_its_hosts_are_refused() {
    let with = |inventory, group| {
        let vault = ("group_vars/db/vault.yml", "$ANSIBLE_VAULT;1.1\n31");
        logins(&[("i", inventory), vault], group)
    };
    let hosts = "[web]\nw\n[db]\nd\n";
    assert_eq!(with(hosts, "web").unwrap(), "w");
    let message = with(hosts, "db").unwrap_err().to_string();
    assert!(message.contains("group_vars/db/vault.yml"), "{message}");
    assert_eq!(with("[db]\nd bsup_ignore_vault=true", "db").unwrap(), "d");
    let listing = r#"{"db": ["d"], "_meta": {"hostvars": {"d": {"ansible_user": "me"}}}}"#;
    assert_eq!(with(listing, "db").unwrap(), "me@d");
}

#[test]
fn names_that_only_repeat_a_group_were_meant_as_a_limit() {
    let with = |list| {
        let mut selection = selection(&[("i", INI)]).unwrap();
        selection.add_list(list).unwrap();
        selection.add_group("web").unwrap();
        selection.targets()
    };
    for list in ["web1", "root@web[1-2]"] {
        assert_eq!(with(list).unwrap_err().advice(), Some(&Advice::Limit));
    }
    assert_eq!(with("web1,db1").unwrap().len(), 4);
}

#[test]
fn an_inventorys_name_is_never_split() {
    let text = "all:\n  vars: {ansible_host: h}\n  \
                hosts: {Web, server, Web server, 'a,b', dc1/web1, 'rack [1:2]'}\n\
                my group: {hosts: dc1/web1}";
    let chosen = |add: fn(&mut Selection, &str) -> Result<()>, list, excluded| {
        let mut selection = selection(&[("i", text)]).unwrap();
        add(&mut selection, list).unwrap();
        selection.exclude_list(excluded).unwrap();
        let targets = selection.targets().unwrap();
        Vec::from_iter(targets.into_iter().map(|it| it.name)).join("|")
    };
    for name in ["Web server", "a,b", "dc1/web1", "me@dc1/web1:22"] {
        assert_eq!(chosen(Selection::add_list, name, ""), name);
        assert_eq!(chosen(Selection::add_name, name, ""), name);
    }
    let list = "Web server, server Web,rack [1-2]";
    let all = "Web server|server|Web|rack 1|rack 2";
    assert_eq!(chosen(Selection::add_list, list, ""), all);
    let excluded = "Web server,my group,rack 1";
    assert_eq!(
        chosen(Selection::add_group, "all", excluded),
        "Web|server|a,b|rack 2"
    );
}

#[test]
fn an_exclusion_by_name_spares_the_inventorys_other_hosts() {
    let text = "db\nDB\nalias ansible_host=db\nother ansible_host=10.0.0.1";
    for (excluded, left) in [("db", "DB alias other"), ("DB,10.0.0.1", "db alias")] {
        let mut selection = selection(&[("i", text)]).unwrap();
        selection.add_group("all").unwrap();
        selection.exclude_list(excluded).unwrap();
        let names = selection.targets().unwrap().into_iter().map(|it| it.name);
        assert_eq!(Vec::from_iter(names).join(" "), left);
    }
}

#[test]
fn hosts_share_their_variables() {
    let variables: String = (0..2000).map(|n| format!(" v{n}={n}")).collect();
    let selection = |text: String| selection(&[("i", &text)]).unwrap();
    // A copy for each host would be 100 million values.
    let last = selection(format!("n[1:50000]{variables}")).look_up("n50000");
    assert_eq!(last.unwrap().variables().unwrap()["v1999"], 1999);

    let doubling = (1..22).map(|n| format!("    k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = String::from_iter(doubling);
    let host = selection(format!("all:\n  hosts: h\n  vars:\n    k0: &a0 x\n{bomb}")).look_up("h");
    let message = host.unwrap().variables().unwrap_err().to_string();
    assert!(
        message.contains("h has variables that hold over"),
        "{message}"
    );
}

#[test]
fn a_misspelt_exclusion_is_noted() {
    let files = [("i", INI)];
    assert_eq!(notes(&files, "web[1-3]", "db,deploy@web1,10.0.0.3"), "");
    assert!(notes(&files, "web[1-3]", "wbe2").contains("wbe2 left nothing out"));
}

#[test]
fn names_that_differ_only_in_case_are_two_hosts() {
    let text = "db ansible_host=10.0.0.1\nDB ansible_host=10.0.0.2";
    assert_eq!(logins(&[("i", text)], "all").unwrap(), "10.0.0.1 10.0.0.2");
}

#[test]
fn only_the_variables_that_ansible_would_read_apply() {
    let files = [
        ("i", "a\nb"),
        ("host_vars/a/login.yml", "ansible_user: folder"),
        ("host_vars/a/old.d/login.yml", "ansible_user: dotted"),
        ("host_vars/a/z.yml/login.yml", "ansible_user: dotted"),
        ("host_vars/a.yml", "ansible_user: file"),
        ("host_vars/b.yml", "ansible_user: yml"),
        ("host_vars/b.json", r#"{"ansible_port": 1}"#),
    ];
    assert_eq!(logins(&files, "all").unwrap(), "folder@a yml@b");
}

#[test]
fn a_repeated_key_replaces_the_earlier_one() {
    let text = "web:\n  hosts: {old: }\nweb:\n  hosts:\n    <<: {a: {ansible_port: 1}}\n    a:";
    assert_eq!(logins(&[("i", text)], "web").unwrap(), "a");
}

#[test]
fn a_named_login_spares_the_inventorys_template() {
    let text = "h ansible_user='{{ user }}' ansible_port='{{ port }}'";
    let target = selection(&[("i", text)]).unwrap().look_up("me@h:22");
    assert_eq!(target.unwrap().destination.to_string(), "me@h:22");
}
