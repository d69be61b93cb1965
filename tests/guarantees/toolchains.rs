//! From an empty folder to a tested, running handler.

use std::fs;
use std::process::Command;

use berth_tests::binary;
use berth_tests::host::Host;
use berth_tests::site::Output;
use tempfile::TempDir;

struct Project(TempDir);

impl Project {
    fn start(language: &str) -> Self {
        let project = Self(tempfile::Builder::new().prefix("a project ").tempdir().unwrap());
        project.berth(&format!("new shop/accept --lang {language}")).ok();
        project
    }

    /// With this machine's compilers and their caches.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(binary("berth"));
        command
            .args(line.split(' '))
            .current_dir(&self.0)
            .env("PATH", berth_tests::from_xtask("BERTH_TEST_GUEST_PATH"))
            .env("CARGO_TARGET_DIR", binary("../guests"));
        command.env_remove("BERTH_BROKERS").env_remove("BERTH_DATABASE");
        command
    }

    fn berth(&self, line: &str) -> Output {
        Output::of(&mut self.command(line), "")
    }

    fn edit(&self, file: &str, change: impl FnOnce(String) -> String) {
        let path = self.0.path().join("plugins/shop/accept").join(file);
        fs::write(&path, change(fs::read_to_string(&path).unwrap())).unwrap();
    }
}

macro_rules! starters {
    ($($language:ident: $source:literal, $tool:literal;)+) => {
        mod a_starter_passes_its_cases_in {
            $(#[test] fn $language() { super::passes_its_cases(stringify!($language), $source, $tool) })+
        }
    };
}

starters! {
    rust: "src/lib.rs", "cargo";
    typescript: "handler.ts", "node";
    python: "handler.py", "python3";
    go: "handler.go", "go";
    c: "handler.c", "zig";
}

fn passes_its_cases(language: &str, source: &str, tool: &str) {
    let project = Project::start(language);
    project.edit(source, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert!(project.berth("test").ok().ends_with("2 passed, 0 failed\n"));
    assert!(project.berth("build").ok().starts_with("unchanged "));
    project.berth(&format!("new shop/accept --lang {language}")).fails_with("exists already");

    project.edit(source, |text| text + "\nnot a program (\n");
    project.berth("build").fails_with(source);
    let without_tools = Output::of(project.command("build").env("PATH", ""), "");
    without_tools.fails_with(&format!("shop/accept: `{tool}` is not installed: "));
    assert!(project.berth("test --no-build").ok().ends_with("2 passed, 0 failed\n"));
}

#[test]
fn dev_rebuilds_an_edited_handler_and_outlives_a_broken_one() {
    let project = Project::start("c");
    let mut host = Host::start(&mut project.command("dev"));
    let place = |id: &str| {
        let order =
            r#"{"type": "ordering.order.placed", "payload": {"orderId": "ID", "cents": 1}}"#;
        Output::of(&mut project.command("publish"), &order.replace("ID", id)).ok();
    };
    host.await_ready();
    place("A-1");
    host.await_line("accepted A-1");

    project.edit("handler.c", |text| text.replace("accepted %s", "took %s"));
    host.await_line(" reloaded ");
    project.edit("handler.c", |text| text + "not a program (\n");
    host.await_line("not built");
    place("A-2");
    host.await_line("took A-2");
    host.stop();
}
