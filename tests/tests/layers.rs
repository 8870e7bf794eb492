//! Each top-level module of a crate imports only from the layers below its own.
//!
//! This reads the sources as text. A name that comes through the crate's root counts as an import
//! from the module that the root takes it from.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The top layer is first. Modules that share a layer may not import each other.
type Layers = &'static [&'static [&'static str]];

const HOST: Layers = &[
    &["fuzz"],
    &["fleet", "sandbox", "executor", "template"],
    &["targets"],
    &["handles"],
    &["sync"],
    &["driver"],
    &["session"],
    &["launch"],
    &["broker"],
    &["ssh"],
    &["transport"],
    &["wait"],
    &["request"],
    &["report"],
    &["platform", "lock", "time"],
];

const CLI: Layers = &[
    &["commands", "examples", "fuzz"],
    &["steps"],
    &["fleet"],
    &["targets"],
    &["history"],
    &["show"],
    &["request"],
    &["flags"],
    &["input", "interrupt", "trace"],
    &["console"],
    &["spool"],
    &["error", "pipes", "descriptors", "lock"],
];

/// Each crate's root file, and its layers.
const CRATES: &[(&str, Layers)] = &[("host/src/lib.rs", HOST), ("deploy/src/lib.rs", CLI)];

#[test]
fn no_module_imports_from_its_own_layer_or_a_higher_one() {
    let check = |&(root, layers): &(&str, Layers)| faults(&workspace().join(root), layers);
    let faults = Vec::from_iter(CRATES.iter().flat_map(check));
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn the_architecture_page_has_the_layers_in_order() {
    let page = fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let mut rows = page.lines();
    for layer in HOST.iter().chain(CLI) {
        let start = format!("| `{}` |", layer.join("`, `"));
        assert!(rows.any(|row| row.starts_with(&start)), "{start}");
    }
}

#[test]
fn each_way_to_write_an_upward_import_is_found() {
    let faults_of = |file: &str, text: &str| {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("lib.rs");
        fs::create_dir(folder.path().join("low")).unwrap();
        fs::write(&root, "pub use high::{High}; pub use low::Low;").unwrap();
        fs::write(folder.path().join(file), text).unwrap();
        faults(&root, &[&["high"], &["low", "peer"]]).len()
    };
    for (file, text) in [
        ("low.rs", "use crate::high::High;"),
        ("low.rs", "use crate::{low::{A, B}, High};"),
        ("low.rs", "fn f(_: crate::High) {}"),
        ("low.rs", "use crate::peer;"),
        ("low/mod.rs", "use super::High;"),
        ("low/file.rs", "use super::super::high::High;"),
        ("unlisted.rs", ""),
    ] {
        assert_eq!(faults_of(file, text), 1, "{file}: {text}");
    }
    let harmless = "use super::High; use crate::{Low, low::{High}}; // crate::High";
    assert_eq!(faults_of("low/file.rs", harmless), 0);
    assert_eq!(faults_of("high.rs", "use crate::Low;"), 0);
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn faults(root: &Path, layers: Layers) -> Vec<String> {
    let layer_of = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let (folder, exported) = (root.parent().unwrap(), exports(&tokens(root)));
    let is_module = |file: &&PathBuf| *file != root && **file != folder.join("main.rs");
    let mut faults = Vec::new();
    for file in sources(folder).iter().filter(is_module) {
        let path = file.strip_prefix(folder).unwrap().with_extension("");
        let parts = path.iter().map(|part| part.to_str().unwrap());
        let (modules, file_name) = (
            Vec::from_iter(parts.filter(|&it| it != "mod")),
            file.display(),
        );
        let Some(own) = layer_of(modules[0]) else {
            faults.push(format!("{file_name}: `{}` is in no layer", modules[0]));
            continue;
        };
        for name in names_from_root(&tokens(file), modules.len()) {
            let module = exported.get(name).map_or(name, String::as_str);
            if module != modules[0] && layer_of(module).is_some_and(|layer| layer <= own) {
                faults.push(format!(
                    "{file_name}: `{name}` is of `{module}`, which is not below"
                ));
            }
        }
    }
    faults
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => Vec::from_iter(entries.flat_map(|it| sources(&it.unwrap().path()))),
        Err(_) if path.extension() == Some("rs".as_ref()) => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The words and punctuation marks of a file, without its comments.
fn tokens(file: &Path) -> Vec<String> {
    let mut spaced = String::new();
    for line in fs::read_to_string(file).unwrap().lines() {
        for character in line.split("//").next().unwrap().chars() {
            match character.is_alphanumeric() || character == '_' {
                true => spaced.push(character),
                false => spaced.extend([' ', character, ' ']),
            }
        }
        spaced.push(' ');
    }
    let spaced = spaced.replace(":  :", "::");
    spaced.split_whitespace().map(String::from).collect()
}

/// Each name that the root imports, and the module that it comes from.
fn exports(root: &[String]) -> HashMap<String, String> {
    let mut exports = HashMap::new();
    for statement in root.split_inclusive(|token| token == ";") {
        let mut path = statement.iter().skip_while(|token| *token != "use").skip(1);
        if let Some(module) = path.find(|token| !["crate", "self", "::"].contains(&token.as_str()))
        {
            let names = statement.windows(2).filter(|it| ",};".contains(&it[1]));
            exports.extend(names.map(|it| (it[0].clone(), module.clone())));
        }
    }
    exports
}

/// The first name of each path that starts at the root, in a module that is `depth` below that.
fn names_from_root(tokens: &[String], depth: usize) -> Vec<&str> {
    let (tokens, mut names) = (
        Vec::from_iter(tokens.iter().map(String::as_str)),
        Vec::new(),
    );
    for prefix in [vec!["crate", "::"], ["super", "::"].repeat(depth)] {
        for rest in (0..tokens.len()).filter_map(|at| tokens[at..].strip_prefix(&prefix[..])) {
            if rest[0] != "{" {
                names.push(rest[0]);
                continue;
            }
            let mut nesting = 0;
            for pair in rest.windows(2) {
                nesting += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
                match (nesting, pair[0]) {
                    (0, _) => break,
                    (1, "{" | ",") => names.push(pair[1]),
                    _ => {}
                }
            }
        }
    }
    names
}
