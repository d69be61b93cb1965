//! A running `berth`, seen through its log and its admin port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde::Deserialize;
use serde_json::Value;

use crate::{find, until};

/// One call, as the probe guest printed it.
#[derive(Clone, Debug, Deserialize)]
pub struct Seen {
    pub id: String,
    pub key: Option<String>,
    pub attempt: u32,
    /// Empty for a call that was to succeed.
    pub act: String,
    pub version: String,
    pub context: String,
    pub handler: String,
    pub partition: i32,
    /// On this instance.
    pub earlier_calls: u64,
    pub at_us: u64,
    /// What each step of the script returned.
    pub results: Vec<Value>,
    pub description: Value,
}

#[derive(Default)]
struct Log {
    lines: Vec<String>,
    seen: Vec<Seen>,
}

pub struct Host {
    child: Child,
    log: Arc<Mutex<Log>>,
    reader: Option<JoinHandle<()>>,
}

impl Host {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, log) =
            (BufReader::new(child.stderr.take().unwrap()), Arc::<Mutex<Log>>::default());
        let shared = log.clone();
        let reader = std::thread::spawn(move || {
            for line in stderr.lines().map(Result::unwrap) {
                let printed = printed(&line);
                let mut log = shared.lock().unwrap();
                log.seen.extend(printed.and_then(|json| serde_json::from_str::<Seen>(&json).ok()));
                log.lines.push(line);
            }
        });
        Self { child, log, reader: Some(reader) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.log.lock().unwrap().lines.iter().filter(|line| line.contains(text)).cloned().collect()
    }

    #[track_caller]
    pub fn await_line(&self, text: &str) -> String {
        self.await_lines(text, 1).remove(0)
    }

    #[track_caller]
    pub fn await_lines(&self, text: &str, count: usize) -> Vec<String> {
        find(text, || Some(self.lines_with(text)).filter(|lines| lines.len() >= count))
    }

    /// What handlers printed.
    pub fn printed(&self) -> Vec<String> {
        self.lines_with(" printed ").iter().filter_map(|line| printed(line)).collect()
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.log.lock().unwrap().seen.clone()
    }

    pub fn calls_for(&self, id: &str) -> Vec<Seen> {
        self.log.lock().unwrap().seen.iter().filter(|seen| seen.id == id).cloned().collect()
    }

    pub fn handled(&self) -> Vec<Seen> {
        self.calls().into_iter().filter(|seen| seen.act.is_empty()).collect()
    }

    pub fn handled_ids(&self) -> Vec<String> {
        self.handled().into_iter().map(|seen| seen.id).collect()
    }

    #[track_caller]
    pub fn await_handled(&self, id: &str) -> Seen {
        find(id, || self.calls_for(id).into_iter().find(|seen| seen.act.is_empty()))
    }

    pub fn admin_address(&self) -> String {
        self.await_line(" admin=").split_once(" admin=").unwrap().1.to_owned()
    }

    /// The status code and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut connection = TcpStream::connect(self.admin_address()).unwrap();
        write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let response = std::io::read_to_string(connection).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn status(&self, context: &str) -> Value {
        serde_json::from_str::<Value>(&self.get("/readyz").1).unwrap()["contexts"][context].take()
    }

    pub fn is_ready(&self) -> bool {
        self.get("/readyz").0 == 200
    }

    #[track_caller]
    pub fn await_ready(&self) {
        until("readiness", || self.is_ready());
    }

    pub fn partitions(&self, context: &str) -> Vec<Value> {
        self.status(context)["partitions"].as_array().cloned().unwrap_or_default()
    }

    /// The first record that is in this state.
    #[track_caller]
    pub fn await_stuck(&self, context: &str, state: &str) -> Value {
        let stuck = |partition: Value| partition["stuck"].as_array().cloned().unwrap();
        find(state, || {
            self.partitions(context)
                .into_iter()
                .flat_map(stuck)
                .find(|record| record["state"] == state)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// After this, the log is whole.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        let status = find("the exit", || self.child.try_wait().unwrap());
        self.reader.take().map(JoinHandle::join).transpose().unwrap();
        status
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.await_exit();
        assert!(status.success(), "{status}");
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.await_exit();
    }
}

fn printed(line: &str) -> Option<String> {
    serde_json::from_str(line.split_once(" line=")?.1).ok()
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let mut lines = self.lines_with("");
            lines.retain(|line| !line.contains(" printed "));
            eprintln!(
                "--- the end of berth's log ---\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
