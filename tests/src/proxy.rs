//! A network between berth and the brokers, or the database, that one test can cut.
//!
//! Brokers tell clients their own addresses, so the proxy puts its ports into their answers. That
//! works for any cluster on loopback, with no listener set up for it.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::kafka;

/// The open connections, or none while the network is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;
/// A broker's host and port as the protocol spells them, and the same with the proxy's port.
type Rewrite = (Vec<u8>, Vec<u8>);

pub struct Proxy {
    pub address: String,
    connections: Connections,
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
        };
        for (broker, listener) in nodes {
            let (connections, rewrites) = (proxy.connections.clone(), rewrites.clone());
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    if let Some(open) = connections.lock().unwrap().as_mut() {
                        open.extend(
                            connect(client, &broker, rewrites.clone()).into_iter().flatten(),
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
) -> Result<[TcpStream; 2]> {
    let server = TcpStream::connect(broker)?;
    for (from, to, rewrites) in [(&client, &server, Arc::from([])), (&server, &client, rewrites)] {
        let (from, to) = (from.try_clone()?, to.try_clone()?);
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            if rewrites.is_empty() {
                let _ = std::io::copy(&mut &from, &mut &to);
            }
            while !rewrites.is_empty() && relay_frame(&from, &to, &rewrites).is_ok() {}
            to.shutdown(Shutdown::Both)
        });
    }
    Ok([client, server])
}

fn relay_frame(mut from: &TcpStream, mut to: &TcpStream, rewrites: &[Rewrite]) -> Result<()> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    from.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
    for (real, ours) in rewrites {
        while let Some(at) = frame.windows(real.len()).position(|bytes| bytes == real) {
            frame[at..at + real.len()].copy_from_slice(ours);
        }
    }
    to.write_all(&frame)
}
