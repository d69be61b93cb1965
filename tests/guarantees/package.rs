//! What `cargo package` takes, against what the compiler read. Building the packages would take minutes.

use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use berth_tests::binary;
use berth_tests::site::Output;

use crate::repository;

/// With no link followed, as in a package, which has none.
fn without_dots(path: &str) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

#[test]
fn the_packages_have_every_file_of_the_binary_the_readme_and_the_licence() {
    let (root, mut packaged) = (repository(), HashSet::new());
    for folder in [root.join("host"), root.join("host/core")] {
        let mut list = xtask::process::cargo(["package", "--list", "--allow-dirty", "--locked"]);
        let list = Output::of(list.current_dir(&folder), "").ok();
        for file in ["README.md", "LICENSE"] {
            assert!(list.lines().any(|line| line == file), "{folder:?} lacks {file}");
        }
        packaged.extend(list.lines().map(|file| folder.join(file)));
    }

    // A rule for make, in which a space in a path has a backslash.
    let rule = fs::read_to_string(binary("berth.d")).unwrap().replace("\\ ", "\0");
    let inputs = rule.split_whitespace().skip(1).map(|path| without_dots(&path.replace('\0', " ")));
    let mut inputs = Vec::from_iter(inputs);
    assert!(inputs.contains(&root.join("host/sdk/rust/src/lib.rs")), "{inputs:?}");
    // wasmtime's macro reports its file with the link followed, so its own path is looked at.
    assert!(include_str!("../../host/src/wasm/mod.rs").contains(r#"path: "wit","#));
    inputs.retain(|path| !packaged.contains(path) && *path != root.join("wit/handler.wit"));
    assert!(inputs.is_empty(), "in no package: {inputs:#?}");
}
