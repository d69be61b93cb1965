//! An HTTP server on loopback that does what each path says, and remembers what it was asked.
//!
//! `/sleep/MS`, `/bytes/N`, `/redirect/URL`, `/cut` (in mid-body); any other path echoes the body.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Result, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

#[derive(Clone)]
pub struct Asked {
    /// Counted from 0, in the order of their acceptance.
    pub connection: usize,
    /// With its query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

pub struct Web {
    pub origin: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Web {
    pub fn start() -> Self {
        Self::serve("http://127.0.0.1", None)
    }

    /// Its certificate, for `localhost`, is `web.crt` in this folder.
    pub fn with_tls(folder: &Path) -> Self {
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout web.key -out web.crt";
        let made = Command::new("openssl").args(request.split(' ')).current_dir(folder).output();
        assert!(made.unwrap().status.success());
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_private_key_file(folder.join("web.key"), SslFiletype::PEM).unwrap();
        tls.set_certificate_chain_file(folder.join("web.crt")).unwrap();
        Self::serve("https://localhost", Some(tls.build()))
    }

    fn serve(host: &str, tls: Option<SslAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The default backlog of 128 would drop connections that a client opens all at once.
        rustix::net::listen(&listener, 4096).unwrap();
        let origin = format!("{host}:{}", listener.local_addr().unwrap().port());
        let web = Self { origin, asked: Arc::default() };
        let asked = web.asked.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let (asked, tls) = (asked.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        answer(tls.accept(stream).map_err(std::io::Error::other)?, number, &asked)
                    }
                    None => answer(stream, number, &asked),
                });
            }
        });
        web
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.asked.lock().unwrap().len()
    }

    pub fn paths(&self) -> Vec<String> {
        self.asked.lock().unwrap().iter().map(|asked| asked.path.clone()).collect()
    }
}

/// Until the client hangs up. A request's body has a length.
fn answer(stream: impl Read + Write, connection: usize, asked: &Mutex<Vec<Asked>>) -> Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head =
            (&mut stream).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<String> = head.collect::<Result<_>>()?;
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            return Ok(());
        };
        let pairs = head.iter().filter_map(|line| line.split_once(": "));
        let headers =
            BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
        let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body)?;
        asked.lock().unwrap().push(Asked { connection, path: path.to_owned(), headers });

        let mut status = "200 OK".to_owned();
        let route = path[1..].split('?').next().unwrap();
        match route.split_once('/').unwrap_or((route, "")) {
            ("sleep", ms) => std::thread::sleep(Duration::from_millis(ms.parse().unwrap())),
            ("bytes", count) => body = vec![b'x'; count.parse().unwrap()],
            ("redirect", url) => status = format!("302 Found\r\nLocation: {url}"),
            ("cut", _) => {
                return stream
                    .get_mut()
                    .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
            }
            _ => {}
        }
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
    }
}
