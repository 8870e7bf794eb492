//! Templates, and the values that they put into shell text. No shell is run.
#![no_main]

use bsup_host::request::Program;
use bsup_host::template::{Values, is_template};
use bsup_host::{Request, Timeout};

/// Each value starts with this, which no shell may ever read as syntax.
const HOSTILE: &str = "☃;'\"";

/// The byte that stands for `{{ v }}` in shell text, so that the fuzzer easily moves it about.
const PLACE: char = '\u{1}';

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (value, template) = text.split_once('\n').unwrap_or(("", text));
    let hostile = format!("{HOSTILE}{value}");
    let values = Values::new(
        "web01",
        Default::default(),
        [("v", &*hostile), ("w", value)],
    );
    if is_template(template) {
        let _ = (values.text(template), values.file(template));
        let _ = values.shell(template);
        return;
    }
    assert_eq!(values.text(template).as_deref(), Ok(template));
    let _ = values.shell(&template.replace(PLACE, "{{ w }}"));
    let words = template.split(' ').map(|it| it.replace(PLACE, "{{ w }}"));
    let request = Request::new(Program::new(words), Timeout::NONE);
    let _ = (values.request(&request), values.input(&request, "{{ v }}"));

    // A brace just before a place would become part of its delimiter.
    if template.contains('☃') || template.contains(&format!("{{{PLACE}")) {
        return;
    }
    if let Ok(filled) = values.shell(&template.replace(PLACE, "{{ v }}")) {
        let quoted = hostile.replace('\'', r"'\''");
        let places = 1..=template.matches(PLACE).count();
        let assignments = String::from_iter(places.map(|n| format!("bsup_value{n}='{quoted}'; ")));
        let body = filled.strip_prefix(&assignments);
        assert!(body.is_some_and(|it| !it.contains('☃')), "{filled}");
    }
});
