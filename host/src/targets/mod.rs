//! Choosing hosts: lists with ranges, host files and Ansible inventories.
//!
//! ```
//! use bsup_host::targets::{Selection, fold};
//!
//! let mut selection = Selection::new();
//! selection.add_list("web[01-20],deploy@db1:2222")?;
//! selection.exclude_list("web18")?;
//! let targets = selection.targets()?;
//! let names = targets.iter().map(|target| target.name.as_str());
//! assert_eq!(fold(names), "deploy@db1:2222,web[01-17,19-20]");
//! # Ok::<(), bsup_host::targets::TargetError>(())
//! ```

mod address;
mod catalog;
mod error;
mod exclusions;
mod file_name;
mod fold;
mod host_file;
#[cfg(feature = "inventory")]
mod inventory;
mod limit;
mod list;
mod ranges;
mod selection;
mod target;
mod text_file;

pub use catalog::Variables;
pub use error::{Advice, TargetError};
pub use file_name::file_name;
pub use fold::fold;
#[cfg(feature = "inventory")]
pub use inventory::Inventory;
pub use ranges::MAX_HOSTS;
pub use selection::Selection;
pub use target::Target;
