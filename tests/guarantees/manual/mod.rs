//! The README and `docs/`, read as they are, so that they cannot go stale.

mod links;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};

use berth_tests::host::Host;
use berth_tests::site::{Output, Site};
use berth_tests::{database, from_xtask, until};

use crate::{doing, effect, repository};

pub struct Page {
    path: PathBuf,
    text: String,
}

/// A fenced block, with the prose since the one before it.
struct Block<'a> {
    prose: &'a str,
    language: &'a str,
    body: &'a str,
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn all() -> Vec<Self> {
        let (mut paths, mut pages) =
            (vec![repository().join("docs")], vec![Self::read("README.md")]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|it| it == "md") {
                pages.push(Self::read(path));
            }
        }
        pages
    }

    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.prose().zip(self.text.split("```").skip(1).step_by(2)).map(|(prose, fenced)| {
            let (language, body) = fenced.split_once('\n').unwrap();
            Block { prose, language, body }
        })
    }

    pub fn code(&self, language: &str) -> Vec<&str> {
        self.blocks().filter(|block| block.language == language).map(|block| block.body).collect()
    }
}

#[test]
fn every_settings_block_passes_the_check() {
    let (site, mut checked) = (Site::new(""), 0);
    for page in Page::all() {
        for block in page.code("toml") {
            // The check reads this file.
            let authority = from_xtask("BERTH_TEST_DATABASE_CA");
            site.put("berth.toml", block.replace("/etc/kafka/ca.pem", &authority));
            let variables = block.split("${").skip(1).map(|rest| rest.split_once('}').unwrap().0);
            let mut check = site.command("check");
            // It will do as a password or a name too.
            let output = Output::of(check.envs(variables.map(|it| (it, &site.database.url))), "");
            assert!(output.succeeded, "{:?}\n{block}{}{}", page.path, output.stdout, output.stderr);
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_roles_of_the_deployment_page_suffice() {
    let site = crate::with_effects(database::Engine::Postgres, "");
    site.create_tables();
    let role = |name: &str| format!("{}_{name}", site.id);
    let grants = Page::read("docs/deployment.md").code("sql")[0].replace("shop_", &role(""));
    site.database.execute(&grants.replace('…', "for-the-test"));
    site.database.execute(&format!("grant all on effects, effects_place_seq to {}", role("host")));
    let server = site.database.url.split_once('@').unwrap().1;
    let url = |name| format!("postgres://{}:for-the-test@{server}", role(name));

    let mut host = Host::start(site.command("run").env("BERTH_DATABASE", url("host")));
    host.await_ready();
    database::Connection::open(&url("application")).execute(&format!(
        "insert into berth_outbox (type, payload) values ('t', '{}')",
        doing("1", [effect()])["payload"]
    ));
    until("the effect", || site.database.count("effects") == 1);
    until("an empty outbox", || site.database.count("berth_outbox") == 0);
    Output::of(site.command("status").env("BERTH_DATABASE", url("host")), "").ok();
    host.stop();
    assert_eq!(host.lines_with("42501"), [""; 0]);
}
