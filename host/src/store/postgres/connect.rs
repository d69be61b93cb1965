//! Opening a connection: the socket, TLS as libpq's `sslmode` means it, and the login.

use std::pin::Pin;

use anyhow::{Context, anyhow};
use bytes::BytesMut;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_openssl::SslStream;

use super::{Client, Rows, SqlError, Statement, Stream, next_message, server_error};
use crate::config::{PostgresUrl, TlsMode};

impl Client {
    pub async fn connect(url: &PostgresUrl) -> Result<Self, SqlError> {
        let (mut stream, mut incoming, mut request) =
            (open_stream(url).await?, BytesMut::new(), BytesMut::new());
        let name = url.application_name.as_deref().unwrap_or("berth");
        let parameters = [
            ("user", &*url.user),
            ("database", &url.database),
            ("application_name", name),
            ("client_encoding", "UTF8"),
        ];
        let options = url.options.as_deref().map(|options| ("options", options));
        frontend::startup_message(parameters.into_iter().chain(options), &mut request)?;

        let password = url.password.as_bytes();
        let (mut scram, mut announced_process): (Option<ScramSha256>, _) = (None, None);
        loop {
            let exchange = async {
                stream.write_all(&request.split()).await?;
                next_message(&mut stream, &mut incoming).await
            };
            let answer = exchange.await.map_err(|mut error: SqlError| {
                // Under TLS 1.3 that comes after the handshake, and a reset may overtake its alert.
                if url.certificate.is_some() {
                    error.message += "; the server may have refused `sslcert`";
                }
                error
            });
            match (answer?, &mut scram) {
                (Message::AuthenticationCleartextPassword, _) => {
                    frontend::password_message(password, &mut request)?
                }
                (Message::AuthenticationMd5Password(body), _) => {
                    frontend::password_message(
                        md5_hash(url.user.as_bytes(), password, body.salt()).as_bytes(),
                        &mut request,
                    )?;
                }
                (Message::AuthenticationSasl(_), _) => {
                    let scram =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut request)?;
                }
                (Message::AuthenticationSaslContinue(body), Some(scram)) => {
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), &mut request)?;
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data())?;
                    scram = None;
                }
                (Message::ErrorResponse(body), _) => return Err(server_error(&body)),
                // Only once the server has proved, if it began to, that it knows the password too.
                (Message::ReadyForQuery(_), None) => break,
                (Message::BackendKeyData(body), _) => announced_process = Some(body.process_id()),
                (
                    Message::AuthenticationOk
                    | Message::ParameterStatus(_)
                    | Message::NoticeResponse(_),
                    _,
                ) => {}
                _ => {
                    return Err(SqlError::disconnected(
                        "the server asks for a login other than by password or certificate",
                    ));
                }
            }
        }

        // A pooler makes up the process id that it announces.
        let mut client = Self { stream, incoming, prepared: Vec::new(), kept: None, status: None };
        let answer = client.run(&[Statement::query("select pg_backend_pid()", [])]).await?;
        let process = answer.into_iter().flat_map(Rows::integers).next();
        client.kept = (process == announced_process.map(i64::from)).then(Vec::new);
        Ok(client)
    }
}

async fn open_stream(url: &PostgresUrl) -> Result<Box<dyn Stream>, SqlError> {
    if url.host.starts_with('/') {
        return Ok(Box::new(
            UnixStream::connect(format!("{}/.s.PGSQL.{}", url.host, url.port)).await?,
        ));
    }
    let mut socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
    socket.set_nodelay(true)?;
    if url.tls == TlsMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => {
            let mut stream = tls(url, socket)
                .map_err(|error| SqlError::disconnected(format!("cannot set up TLS: {error:#}")))?;
            let handshake = Pin::new(&mut stream).connect().await;
            handshake.map_err(|error| {
                SqlError::disconnected(format!(
                    "TLS failed: {error} ({})",
                    stream.ssl().verify_result()
                ))
            })?;
            Ok(Box::new(stream))
        }
        // As in libpq, `sslrootcert=system` asks for a verified server.
        b'N' if url.tls == TlsMode::Prefer && url.root_certificate.as_deref() != Some("system") => {
            Ok(Box::new(socket))
        }
        _ => Err(SqlError::disconnected("the server does not offer TLS")),
    }
}

fn tls(url: &PostgresUrl, socket: TcpStream) -> anyhow::Result<SslStream<TcpStream>> {
    let mut connector = SslConnector::builder(SslMethod::tls_client())?;
    match url.root_certificate.as_deref() {
        None if url.tls < TlsMode::VerifyCa => connector.set_verify(SslVerifyMode::NONE),
        None | Some("system") => {}
        Some(file) => {
            // These alone, in place of the system's.
            connector.set_cert_store(X509StoreBuilder::new()?.build());
            read("sslrootcert", file)?;
            connector.set_ca_file(file).context("`sslrootcert` is no certificate in PEM")?;
        }
    }
    if let Some(certificate) = &url.certificate {
        read("sslcert", certificate)?;
        connector
            .set_certificate_chain_file(certificate)
            .context("`sslcert` is no certificate in PEM")?;
        // Given no passphrase, OpenSSL would wait for one on the terminal.
        let key = read("sslkey", url.key.as_ref().unwrap_or(certificate))?;
        let key = PKey::private_key_from_pem_passphrase(&key, b"")
            .map_err(|_| anyhow!("`sslkey` must be a key in PEM, with no passphrase"))?;
        connector.set_private_key(&key).context("`sslkey` does not belong to `sslcert`")?;
    }
    // Anyone can get a certificate from a public authority, so with those the name must match too.
    let has_own_roots = url.root_certificate.as_deref().is_some_and(|roots| roots != "system");
    let checks_name = url.tls == TlsMode::VerifyFull || !has_own_roots;
    let session = connector.build().configure()?.verify_hostname(checks_name);
    Ok(SslStream::new(session.into_ssl(&url.host)?, socket)?)
}

/// OpenSSL's own error does not say which file it lacks.
fn read(parameter: &str, path: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read `{parameter}` {path}"))
}
