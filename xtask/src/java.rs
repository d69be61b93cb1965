//! Java programs: their jars from Maven Central, and their own classes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{cache, process};

pub const SPRING: &str = "tests/peers/spring";
pub const DEBEZIUM: &str = "tests/peers/debezium";
pub const NEIGHBOURS: &str = "tests/peers/neighbours";
const PLUGIN: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0";
const FORMATTER: &str = "com.google.googlejavaformat:google-java-format:2.0.0:jar:all-deps";

/// A folder with the jars of the project's `pom.xml`, and whatever its `src/` holds, compiled.
pub fn build(project: &str) -> Result<PathBuf> {
    let (pom, sources) = (Path::new(project).join("pom.xml"), sources(project)?);
    let name = project.rsplit('/').next().unwrap_or(project);
    cache::entry(&cache::name_for(name, sources.iter().chain([&pom]))?, |folder| {
        eprintln!("Fetching the jars of {project} from Maven Central");
        for file in sources.iter().chain([&pom]).filter(|file| !is_java(file)) {
            std::fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
        }
        process::output(&mut maven(folder, "copy-dependencies"))?;
        if sources.is_empty() {
            return Ok(());
        }
        let mut javac = Command::new("javac");
        javac.args(["--release=25", "-Xlint:all,-path", "-Werror", "-d"]).arg(folder);
        javac.arg("-cp").arg(folder.join("*"));
        process::run(javac.args(sources.iter().filter(|file| is_java(file))))
    })
}

/// The format, and through the build, javac's warnings.
pub fn lint(project: &str) -> Result<()> {
    let formatter = cache::entry(&FORMATTER.replace(':', "-"), |folder| {
        process::output(maven(folder, "copy").arg(format!("-Dartifact={FORMATTER}"))).map(drop)
    })?;
    let mut java = Command::new("java");
    java.arg("-jar").args(std::fs::read_dir(formatter)?.flatten().map(|jar| jar.path()));
    java.args(["--dry-run", "--set-exit-if-changed"]);
    process::run(java.args(sources(project)?.iter().filter(|file| is_java(file))))?;
    build(project).map(drop)
}

fn sources(project: &str) -> Result<Vec<PathBuf>> {
    let files = std::fs::read_dir(Path::new(project).join("src")).into_iter().flatten();
    let mut files = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

fn is_java(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "java")
}

fn maven(folder: &Path, goal: &str) -> Command {
    let mut maven = Command::new("mvn");
    maven.current_dir(folder).args(["--quiet", "--batch-mode", &format!("{PLUGIN}:{goal}")]);
    maven.arg(format!("-DoutputDirectory={}", folder.display()));
    maven
}
