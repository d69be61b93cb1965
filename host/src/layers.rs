//! Holds the modules to the layout in `docs/development.md`.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// How a crate's name starts, and the one module that may use it.
const CONFINED: [(&str, &str); 4] = [
    ("rdkafka", "kafka"),
    ("wasmtime", "wasm"),
    ("rusqlite", "store"),
    ("postgres_protocol", "store"),
];

struct Source {
    path: String,
    module: String,
    /// How many `super::` lead from it to the crate's root.
    depth: usize,
    /// Without comment lines.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(PACKAGE).join("src");
    let read = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        let file = entry.unwrap().into_path();
        let path = file.strip_prefix(&root).unwrap().to_str()?.to_owned();
        let modules = Vec::from_iter(path.strip_suffix(".rs")?.trim_end_matches("/mod").split('/'));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let (module, depth) = (modules[0].to_owned(), modules.len());
        Some(Source { path, module, depth, code: Vec::from_iter(code).join("\n") })
    };
    let sources = WalkDir::new(&root).into_iter().filter_map(read);
    sources.filter(|source| !["main", "layers"].contains(&&*source.module)).collect()
}

/// The modules of each row, from the top.
fn rows() -> Vec<Vec<String>> {
    let page = fs::read_to_string(Path::new(PACKAGE).join("../docs/development.md")).unwrap();
    let cells = page.lines().filter(|line| line.starts_with("| `host/src/"));
    let name = |path: &str| first_word(path.trim_start_matches("host/src/")).to_owned();
    let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(name).collect();
    cells.map(|line| names(line.split('|').nth(1).unwrap())).collect()
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|character| !is_in_word(character)).next().unwrap()
}

/// The first name of a path, or of each path in a `{group}`.
fn heads(paths: &str) -> Vec<&str> {
    if !paths.starts_with('{') {
        return vec![first_word(paths)];
    }
    let (mut heads, mut depth) = (Vec::new(), 0);
    for (at, character) in paths.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => heads.push(first_word(&paths[at + 1..])),
            _ => {}
        }
    }
    heads
}

/// The crates that start a path in this code.
fn crates(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.split(|character| !is_in_word(character) && character != ':');
    paths.filter_map(|path| Some(path.trim_start_matches(':').split_once("::")?.0))
}

#[test]
fn imports_point_down_the_table() {
    let (rows, mut faults) = (rows(), Vec::new());
    let row = |module: &str| rows.iter().position(|row| row.iter().any(|name| name == module));
    for Source { path, module, depth, code } in sources() {
        let own = row(&module).unwrap_or_else(|| panic!("the table has no row for {path}"));
        for root in ["crate::".to_owned(), "super::".repeat(depth)] {
            let used = code.split(&root).skip(1).flat_map(heads);
            let upward =
                used.filter(|used| *used != module && row(used).is_some_and(|it| it <= own));
            faults.extend(upward.map(|used| format!("{path} uses {used}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_clients_the_engine_and_the_drivers_stay_in_their_modules() {
    let (sources, mut faults) = (sources(), Vec::new());
    for (library, home) in CONFINED {
        let names_it = |code: &str| crates(code).any(|name| name.starts_with(library));
        let users = Vec::from_iter(sources.iter().filter(|source| names_it(&source.code)));
        assert!(!users.is_empty(), "nothing uses {library}");
        for Source { path, module, code, .. } in users {
            let mut exports = code
                .lines()
                .map(str::trim_start)
                .filter(|line| line.starts_with("pub ") || line.starts_with("pub(crate) "));
            if module != home {
                faults.push(format!("{path} uses {library}"));
            } else if exports.any(|line| {
                matches!(line.split(' ').nth(1), Some("use" | "type")) && names_it(line)
            }) {
                faults.push(format!("{path} passes on a name of {library}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
