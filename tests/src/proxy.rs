//! A network between berth and the brokers, or the database, that one test can cut.
//!
//! Brokers tell clients their own addresses, so the proxy puts its ports into their answers. That
//! works for any cluster on loopback, with no listener set up for it.

use std::collections::HashSet;
use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use crate::{database, kafka};

/// The open connections, or none while the network is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;
/// A change to each Kafka frame that goes one way.
type Edit = Option<Arc<dyn Fn(&mut Vec<u8>) + Send + Sync>>;

pub const PRODUCE: u16 = 0;
pub const LIST_OFFSETS: u16 = 2;
pub const OFFSET_COMMIT: u16 = 8;

/// Cuts one connection in the middle of an exchange.
#[derive(Clone, Copy)]
pub struct Tripwire {
    pub request: fn(&[u8]) -> bool,
    /// With none, the request is lost. Else it arrives, and the first such answer is lost.
    pub answer: Option<fn(&[u8]) -> bool>,
}

/// What every connection passes.
#[derive(Default)]
struct Obstacles {
    gate: RwLock<()>,
    tripwire: Mutex<Option<Tripwire>>,
}

pub struct Proxy {
    /// For brokers, a list.
    pub address: String,
    connections: Connections,
    obstacles: Arc<Obstacles>,
    refused: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn to_database() -> Self {
        let (host, port, _) = database::server();
        Self::serve(vec![((host, port), TcpListener::bind("127.0.0.1:0").unwrap())], [None, None])
    }

    pub fn start() -> Self {
        Self::to_brokers(None, |_| ())
    }

    /// Each producer's first batch is refused once, as by a leader that has yet to learn of the topic.
    pub fn refusing_first_batches(topic: &str) -> Self {
        const PRODUCER_ID: std::ops::Range<usize> = 43..51;
        let (topic, producers) = (topic.as_bytes().to_vec(), Mutex::new(HashSet::new()));
        let refuse = move |frame: &mut Vec<u8>| {
            if is_request(frame, PRODUCE) {
                // After the name come the number of partitions, an index, a length and the batch.
                let index_end = position(frame, &topic).unwrap() + topic.len() + 5;
                let length =
                    frame[index_end..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
                if producers
                    .lock()
                    .unwrap()
                    .insert(frame[index_end + length..][PRODUCER_ID].to_vec())
                {
                    frame[index_end - 1] = 99;
                }
            }
        };
        Self::to_brokers(Some(Arc::new(refuse)), |_| ())
    }

    /// While the flag is set, a commit of the topic's one partition is answered as in a rebalance.
    pub fn refusing_commits(topic: &str) -> (Self, Arc<AtomicBool>) {
        const REBALANCE_IN_PROGRESS: u8 = 27;
        // One partition, its index, no error, and three empty lists of tags.
        let success = [topic.as_bytes(), &[2, 0, 0, 0, 0, 0, 0, 0, 0, 0]].concat();
        let is_refusing = Arc::<AtomicBool>::default();
        let flag = is_refusing.clone();
        let refuse = move |frame: &mut [u8]| {
            if is_refusing.load(Ordering::Relaxed) && frame.ends_with(&success) {
                frame[frame.len() - 4] = REBALANCE_IN_PROGRESS;
            }
        };
        (Self::to_brokers(None, refuse), flag)
    }

    fn to_brokers(requests: Edit, edit_answer: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Self {
        let nodes = Vec::from_iter(
            kafka::nodes()
                .into_iter()
                .map(|node| (node, TcpListener::bind("127.0.0.1:0").unwrap())),
        );
        let spelled =
            |host: &str, port: u16| [host.as_bytes(), &u32::from(port).to_be_bytes()].concat();
        let rewrite = |((host, port), listener): &((String, u16), TcpListener)| {
            assert!(
                matches!(&**host, "127.0.0.1" | "localhost"),
                "this test needs brokers on loopback"
            );
            (spelled(host, *port), spelled(host, listener.local_addr().unwrap().port()))
        };
        let rewrites = Vec::from_iter(nodes.iter().map(rewrite));
        let answers = move |frame: &mut Vec<u8>| {
            edit_answer(frame);
            for (real, ours) in &rewrites {
                while let Some(at) = position(frame, real) {
                    frame[at..at + real.len()].copy_from_slice(ours);
                }
            }
        };
        Self::serve(nodes, [requests, Some(Arc::new(answers))])
    }

    fn serve(nodes: Vec<((String, u16), TcpListener)>, edits: [Edit; 2]) -> Self {
        let addresses = nodes.iter().map(|(_, ours)| ours.local_addr().unwrap().to_string());
        let proxy = Self {
            address: Vec::from_iter(addresses).join(","),
            connections: Arc::new(Mutex::new(Some(vec![]))),
            obstacles: Arc::default(),
            refused: Arc::default(),
        };
        for (broker, listener) in nodes {
            let (connections, edits, obstacles) =
                (proxy.connections.clone(), edits.clone(), proxy.obstacles.clone());
            let refused = proxy.refused.clone();
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    if let Some(open) = connections.lock().unwrap().as_mut() {
                        open.extend(
                            connect(client, &broker, edits.clone(), &obstacles)
                                .into_iter()
                                .flatten(),
                        );
                    } else {
                        refused.fetch_add(1, Ordering::Relaxed);
                    }
                }
            });
        }
        proxy
    }

    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Nothing passes, and nothing is closed, until this is dropped.
    pub fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.obstacles.gate.write().unwrap()
    }

    /// It trips once. Returns the earlier one, if that has not tripped.
    pub fn set_tripwire(&self, tripwire: Option<Tripwire>) -> Option<Tripwire> {
        std::mem::replace(&mut self.obstacles.tripwire.lock().unwrap(), tripwire)
    }

    pub fn has_tripwire(&self) -> bool {
        self.obstacles.tripwire.lock().unwrap().is_some()
    }

    /// How many connections were tried while it was cut.
    pub fn refused(&self) -> usize {
        self.refused.load(Ordering::Relaxed)
    }

    pub fn mend(&self) {
        self.connections.lock().unwrap().get_or_insert_default();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Obstacles {
    /// Whether the connection ends here. `is_snagged` is the connection's: its request has matched.
    fn trip(&self, bytes: &[u8], is_request: bool, is_snagged: &AtomicBool) -> bool {
        let trips = |tripwire: &mut Tripwire| {
            if is_request && (tripwire.request)(bytes) {
                is_snagged.store(true, Ordering::Relaxed);
                return tripwire.answer.is_none();
            }
            !is_request
                && is_snagged.load(Ordering::Relaxed)
                && tripwire.answer.is_some_and(|matches| matches(bytes))
        };
        let mut tripwire = self.tripwire.lock().unwrap();
        if tripwire.is_none() {
            is_snagged.store(false, Ordering::Relaxed);
        }
        tripwire.take_if(trips).is_some()
    }
}

fn connect(
    client: TcpStream,
    broker: &(String, u16),
    [requests, answers]: [Edit; 2],
    obstacles: &Arc<Obstacles>,
) -> Result<[TcpStream; 2]> {
    let server = TcpStream::connect(broker)?;
    let is_snagged = Arc::<AtomicBool>::default();
    let ways = [(&client, &server, requests, true), (&server, &client, answers, false)];
    for (from, to, edit, is_request) in ways {
        let (from, to) = (from.try_clone()?, to.try_clone()?);
        let (obstacles, is_snagged) = (obstacles.clone(), is_snagged.clone());
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            while let Ok(bytes) = next_bytes(&from, &edit) {
                drop(obstacles.gate.read());
                if bytes.is_empty()
                    || obstacles.trip(&bytes, is_request, &is_snagged)
                    || (&to).write_all(&bytes).is_err()
                {
                    break;
                }
            }
            to.shutdown(Shutdown::Both)
        });
    }
    Ok([client, server])
}

/// Whatever has arrived, or with an edit a whole Kafka frame.
fn next_bytes(mut from: &TcpStream, edit: &Edit) -> Result<Vec<u8>> {
    let Some(edit) = edit else {
        let mut bytes = [0; 16 << 10];
        return from.read(&mut bytes).map(|length| bytes[..length].to_vec());
    };
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    from.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
    edit(&mut frame);
    Ok(frame)
}

pub fn is_request(frame: &[u8], api_key: u16) -> bool {
    frame.get(4..6) == Some(&api_key.to_be_bytes())
}

pub fn position(frame: &[u8], part: &[u8]) -> Option<usize> {
    frame.windows(part.len()).position(|bytes| bytes == part)
}
