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
    assert!(last_word(&["ssh", "db", "echo {{ odd }}"]).is_err());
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
