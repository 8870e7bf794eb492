//! `group_vars` and `host_vars`, where many inventories keep their users and addresses.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::graph::{ALL, Graph, Id};
use super::layer::{Folder, Layer, VariableOrigin};
use super::tree::VAULT;
use super::yaml_syntax::{self, blame_no_break_space};
use crate::targets::error::{Result, TargetError};
use crate::targets::text_file;

/// For a host or a group, Ansible reads the first of these that exists and no other.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// Reads the folders beside `inventory`, and those in the `working` folder, where playbooks are.
pub(super) fn read(graph: &mut Graph, inventory: &Path, working: Option<&Path>) -> Result<()> {
    let beside = inventory.with_file_name(".");
    let working = working.filter(|it| it.canonicalize().ok() != beside.canonicalize().ok());
    read_below(
        graph,
        &inventory.with_file_name(""),
        Folder::BesideInventory,
    )?;
    working.map_or(Ok(()), |path| read_below(graph, path, Folder::Working))
}

fn read_below(graph: &mut Graph, parent: &Path, folder: Folder) -> Result<()> {
    let groups = find_files(&parent.join("group_vars"), graph.group_names())?;
    let groups = groups.into_iter().map(|(group, path)| match group {
        ALL => (VariableOrigin::AllVars(folder), group, path),
        _ => (VariableOrigin::GroupVars(folder), group, path),
    });
    let hosts = find_files(&parent.join("host_vars"), graph.host_names())?.into_iter();
    let hosts = hosts.map(|(host, path)| (VariableOrigin::HostVars(folder), host, path));
    for (source, owner, path) in groups.chain(hosts) {
        let in_file = |error: TargetError| error.in_file(&path);
        let text = text_file::read(&path).map_err(in_file)?;
        let layer = match text.starts_with(VAULT) {
            true if graph.is_listing => continue,
            true => Layer::vault(source, &path),
            false => yaml_syntax::parse(&text)
                .and_then(|variables| Layer::new(source, variables))
                .map_err(|error| in_file(blame_no_break_space(error, &text)))?,
        };
        graph.add_layer(owner, layer);
    }
    Ok(())
}

/// The files in `folder` that belong to each of `owners`, in the order in which they apply.
fn find_files(folder: &Path, owners: &[String]) -> Result<Vec<(Id, PathBuf)>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let present = listing(folder)?;
    let mut found = Vec::new();
    for (id, owner) in owners.iter().enumerate() {
        // The variables of `dc1/web1` are in a folder `dc1`. The listing spares most look-ups, and
        // it never holds the empty name with which an absolute path begins.
        let may_exist = |name: &String| present.contains(OsStr::new(first_component(name)));
        let names = ENDINGS.iter().map(|ending| format!("{owner}{ending}"));
        let mut paths = names.filter(may_exist).map(|name| folder.join(name));
        if let Some(path) = paths.find(|path| path.exists()) {
            found.extend(files_at(path)?.into_iter().map(|file| (id, file)));
        }
    }
    Ok(found)
}

fn first_component(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

/// The file at `path`, or the files of variables below it.
fn files_at(path: PathBuf) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let mut files = Vec::new();
    for name in listing(&path)? {
        let (entry, name) = (path.join(&name), name.to_string_lossy());
        let holds_variables = match name.rfind('.') {
            Some(dot) => ENDINGS.contains(&&name[dot..]) && entry.is_file(),
            None => entry.is_file() || entry.is_dir(),
        };
        if holds_variables && !name.starts_with('.') && !name.ends_with('~') {
            files.append(&mut files_at(entry)?);
        }
    }
    Ok(files)
}

fn listing(folder: &Path) -> Result<BTreeSet<OsString>> {
    let entries = folder.read_dir();
    let names = entries.and_then(|entries| entries.map(|it| Ok(it?.file_name())).collect());
    names.map_err(|error| text_file::unreadable(&error).in_file(folder))
}
