//! Links between the pages, and into the repository.

use super::Page;
use crate::repository;

impl Page {
    /// The relative ones.
    fn links(&self) -> impl Iterator<Item = &str> {
        let starts = self.prose().flat_map(|prose| prose.split("](").skip(1));
        starts.map(|rest| rest.split_once(')').unwrap().0).filter(|link| !link.contains("://"))
    }

    /// As GitHub makes them.
    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose().flat_map(str::lines).filter(|line| line.starts_with('#'));
        headings.map(|line| line.trim_start_matches('#').trim().to_lowercase()).any(|heading| {
            let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
            heading.replace(is_dropped, "").replace(' ', "-") == anchor
        })
    }
}

#[test]
fn every_relative_link_leads_to_its_file_and_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || Page::read(target).has_anchor(anchor)) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let pages = Page::all();
    let linked = Vec::from_iter(pages[0].links().map(|link| repository().join(link)));
    for page in &pages[1..] {
        assert!(linked.contains(&page.path), "{:?}", page.path);
    }
}
