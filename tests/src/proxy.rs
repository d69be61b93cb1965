//! A network between berth and the brokers, or the database, that one test can cut.
//!
//! Brokers tell clients their own addresses, so the proxy puts its ports into their answers. That
//! works for any cluster on loopback, with no listener set up for it.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use crate::kafka;

/// The open connections, or none while the network is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;
/// A broker's host and port as the protocol spells them, and the same with the proxy's port.
type Rewrite = (Vec<u8>, Vec<u8>);

pub struct Proxy {
    pub address: String,
    connections: Connections,
    gate: Arc<RwLock<()>>,
}

impl Proxy {
    pub fn to_database(address: (String, u16)) -> Self {
        Self::serve(vec![(address, TcpListener::bind("127.0.0.1:0").unwrap())], Arc::from([]))
    }

    pub fn start() -> Self {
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
        let rewrites = nodes.iter().map(rewrite).collect();
        Self::serve(nodes, rewrites)
    }

    fn serve(nodes: Vec<((String, u16), TcpListener)>, rewrites: Arc<[Rewrite]>) -> Self {
        let proxy = Self {
            address: nodes[0].1.local_addr().unwrap().to_string(),
            connections: Arc::new(Mutex::new(Some(vec![]))),
            gate: Arc::default(),
        };
        for (broker, listener) in nodes {
            let (connections, rewrites, gate) =
                (proxy.connections.clone(), rewrites.clone(), proxy.gate.clone());
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    if let Some(open) = connections.lock().unwrap().as_mut() {
                        open.extend(
                            connect(client, &broker, rewrites.clone(), &gate).into_iter().flatten(),
                        );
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
        self.gate.write().unwrap()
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

fn connect(
    client: TcpStream,
    broker: &(String, u16),
    rewrites: Arc<[Rewrite]>,
    gate: &Arc<RwLock<()>>,
) -> Result<[TcpStream; 2]> {
    let server = TcpStream::connect(broker)?;
    for (from, to, rewrites) in [(&client, &server, Arc::from([])), (&server, &client, rewrites)] {
        let (from, to, gate) = (from.try_clone()?, to.try_clone()?, gate.clone());
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            while let Ok(bytes) = next_bytes(&from, &rewrites) {
                drop(gate.read());
                if bytes.is_empty() || (&to).write_all(&bytes).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both)
        });
    }
    Ok([client, server])
}

/// Whatever has arrived, or with rewrites a whole Kafka frame.
fn next_bytes(mut from: &TcpStream, rewrites: &[Rewrite]) -> Result<Vec<u8>> {
    if rewrites.is_empty() {
        let mut bytes = [0; 16 << 10];
        return from.read(&mut bytes).map(|length| bytes[..length].to_vec());
    }
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    from.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
    for (real, ours) in rewrites {
        while let Some(at) = frame.windows(real.len()).position(|bytes| bytes == real) {
            frame[at..at + real.len()].copy_from_slice(ours);
        }
    }
    Ok(frame)
}
