//! Another system's program, which prints lines of JSON, and ends when its input does.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde::de::DeserializeOwned;
use xtask::process::Running;

use crate::find;

pub struct Peer<Line> {
    child: Running,
    lines: Arc<Mutex<Vec<Line>>>,
    reader: Option<JoinHandle<()>>,
}

impl<Line: Clone + DeserializeOwned + Send + 'static> Peer<Line> {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
        let stdout = BufReader::new(child.0.stdout.take().unwrap());
        let lines = Arc::<Mutex<Vec<Line>>>::default();
        let shared = lines.clone();
        let reader = std::thread::spawn(move || {
            for line in stdout.lines().map(Result::unwrap) {
                let line = serde_json::from_str(&line).expect(&line);
                shared.lock().unwrap().push(line);
            }
        });
        Self { child, lines, reader: Some(reader) }
    }

    pub fn lines(&self) -> Vec<Line> {
        self.lines.lock().unwrap().clone()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.0.try_wait().unwrap().is_some()
    }

    /// Returns all that it printed.
    #[track_caller]
    pub fn stop(mut self) -> Vec<Line> {
        drop(self.child.0.stdin.take());
        let status = find("the peer's exit", || self.child.0.try_wait().unwrap());
        assert!(status.success(), "{status}");
        self.kill()
    }

    /// Returns all that it printed.
    pub fn kill(mut self) -> Vec<Line> {
        self.child.0.kill().unwrap();
        self.reader.take().unwrap().join().unwrap();
        self.lines()
    }
}
