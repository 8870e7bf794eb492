use serde_json::json;

use super::*;
use crate::Timeout;
use crate::request::Program;

fn values() -> Values {
    let inventory = json!({
        "port": 80, "zone": "listed", "peers": ["a", "b"], "nothing": null, "host": "other",
        "path": {"app": "{{ base }}/app"}, "secret": {"__ansible_vault": "$ANSIBLE_VAULT"},
    });
    let given = [("zone", "given"), ("odd", "a; {{ b }}")];
    Values::new("web01", inventory.as_object().unwrap().clone(), given)
}

#[test]
fn values_come_from_the_name_the_caller_and_the_inventory_in_that_order() {
    let text = "{{ host }} {{ zone }} {{ port + 1 }} {{ peers | join(',') }} {{ odd }} ${#a}\n";
    assert_eq!(
        values().text(text).unwrap(),
        "web01 given 81 a,b a; {{ b }} ${#a}\n"
    );
    let file = "{# note #}\n{% for peer in peers %}\n{{ peer }}\n{% endfor %}\n";
    assert_eq!(values().file(file).unwrap(), "a\nb\n");
}

#[test]
fn a_value_that_is_missing_or_would_be_wrong_is_refused_by_name() {
    for (template, words) in [
        ("/srv/{{ release }}", ["release", "undefined"]),
        ("a\n{{ release | upper }}", ["line 2", "release"]),
        ("{% if release %}a{% endif %}", ["release", "undefined"]),
        ("{{ nothing }}", ["nothing", "null"]),
        ("{{ peers }}", ["peers", "join"]),
        ("{{ path.app }}", ["path", "template in the inventory"]),
        ("{{ secret | default('') }}", ["secret", "Vault"]),
        ("{{.Names}}", ["not valid", "raw"]),
    ] {
        let message = values().text(template).unwrap_err().to_string();
        assert!(
            words.iter().all(|word| message.contains(word)),
            "{template}: {message}"
        );
    }
}

#[test]
fn a_word_is_filled_in_as_its_command_will_read_it() {
    let last_word = |argv: &[&str]| {
        let request = values().request(&Request::new(Program::new(argv), Timeout::NONE))?;
        let Action::Execute(program) = request.action else {
            unreachable!()
        };
        Ok(program.argv.last().unwrap().to_string_lossy().into_owned())
    };
    let as_text: Result<_> = Ok("a; {{ b }}".into());
    assert_eq!(last_word(&["echo", "{{ odd }}"]), as_text);
    assert_eq!(
        last_word(&["bash", "deploy.sh", "-c", "{{ odd }}"]),
        as_text
    );
    assert_eq!(
        last_word(&["sh", "-c", "echo $1", "sh", "{{ odd }}"]),
        as_text
    );
    assert_eq!(
        last_word(&["sudo", "/bin/bash", "-lc", "echo {{ odd }}"]),
        values().shell("echo {{ odd }}")
    );
    assert_eq!(
        last_word(&["ssh", "db", "ping {{ host }}"]),
        Ok("ping web01".into())
    );
    for shell in [
        &["{{ 'bash' }}"][..],
        &["bash", "--rcfile", "rc"],
        &["flock", "lock", "sh"],
    ] {
        assert_eq!(
            last_word(&[shell, &["-c", "echo {{ odd }}"]].concat()),
            values().shell("echo {{ odd }}")
        );
    }
    assert_eq!(
        last_word(&["flock", "lock", "tar", "-c", "{{ odd }}"]),
        as_text
    );
    for start in [
        ["ssh", "db", "--"],
        ["flock", "lock", "-c"],
        ["script", "log", "-qec"],
    ] {
        assert!(last_word(&[&start[..], &["echo {{ odd }}"]].concat()).is_err());
    }
}

#[test]
fn input_is_filled_in_as_its_command_will_read_it() {
    let template = "echo {{ odd }}";
    let input =
        |argv: &[&str]| values().input(&Request::new(Program::new(argv), Timeout::NONE), template);
    for argv in [&["cat"][..], &["sh", "-c", "cat >file"], &["sh", "file"]] {
        assert_eq!(input(argv), values().text(template), "{argv:?}");
    }
    assert_eq!(input(&["bash", "-s", "a"]), values().shell(template));
    for argv in [
        &["sudo", "sh"][..],
        &["ssh", "db"],
        &["sh", "-c", "cd /; bash >log"],
    ] {
        assert!(input(argv).is_err(), "{argv:?}");
    }
}

#[test]
fn what_a_sync_must_not_delete_is_filled_in() {
    let mut sync = crate::request::SyncFolder::new("site", "/srv");
    sync.exclude.push(Word::new("/{{ host }}.conf"));
    let filled = values().request(&Request::new(sync.clone(), Timeout::NONE));
    sync.exclude = vec![Word::new("/web01.conf")];
    assert!(filled.unwrap().action == sync.into());
}

#[test]
fn a_block_cannot_unmark_a_value_for_the_shell() {
    for template in [
        "{% set a %}{{ odd }}{% endset %}echo {{ a }}",
        "echo {% filter upper %}{{ odd }}{% endfilter %}",
    ] {
        assert!(values().shell(template).is_err(), "{template}");
    }
}
