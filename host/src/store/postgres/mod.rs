//! A PostgreSQL connection that runs a list of statements in one round trip.
//!
//! It is built on `postgres-protocol`, below `tokio-postgres`, which cannot do three things that
//! berth needs: results as text for any type, one Sync for a whole pipeline, and prepared
//! statements that are safe behind a pooler in transaction mode.

mod connect;
mod values;

use std::sync::Arc;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use values::{integer_array, text_array};

use super::statement::{Author, MAX_RESULT_BYTES, Statement};
use super::{Rows, SqlError};

/// Of each kind. Further statements are parsed each time.
const MAX_PREPARED: usize = 64;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Client {
    stream: Box<dyn Stream>,
    incoming: BytesMut,
    /// Prepared for this transaction alone: the next may be in another session, or meet other tables.
    prepared: Vec<Arc<str>>,
    /// berth's own statements, kept from one transaction to the next. None behind a pooler.
    kept: Option<Vec<Arc<str>>>,
    /// What the server last said of the transaction, or none while an answer is outstanding.
    status: Option<u8>,
}

impl Client {
    pub fn is_in_step(&self) -> bool {
        self.status.is_some()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.status != Some(b'I')
    }

    pub async fn run(&mut self, statements: &[Statement]) -> Result<Vec<Rows>, SqlError> {
        let (mut request, kept_before) = (BytesMut::new(), self.kept.as_ref().map_or(0, Vec::len));
        self.status = None;
        for (index, statement) in statements.iter().enumerate() {
            let encoded = self.encode(statement, &mut request);
            encoded.map_err(|error| SqlError {
                index: Some(index),
                ..SqlError::new("22023", error)
            })?;
        }
        frontend::sync(&mut request);

        // Reading goes on beside writing: the server stops reading when its answers are not taken.
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let write = async {
            // If the server hung up, its last message says why.
            let _ = async { writer.write_all(&request).await.and(writer.flush().await) }.await;
            std::future::pending().await
        };
        let (result, status) = tokio::select! {
            biased;
            never = write => never,
            answer = read_answer(&mut reader, &mut self.incoming, statements) => answer?,
        };
        self.status = Some(status);
        // Else a busy connection would keep the room of its largest row.
        if self.incoming.is_empty() && self.incoming.try_reclaim(1 << 20) {
            self.incoming = BytesMut::new();
        }
        if result.is_err() || !self.is_in_transaction() {
            self.prepared.clear();
        }
        if let (Err(error), Some(kept)) = (&result, &mut self.kept) {
            // Those after the error were not parsed. With 26000, something has deallocated them all.
            kept.truncate(if error.state == "26000" { 0 } else { kept_before });
        }
        result
    }

    fn encode(&mut self, statement: &Statement, request: &mut BytesMut) -> std::io::Result<()> {
        let (prefix, slots) = match &mut self.kept {
            Some(kept) if statement.author == Author::Berth => ("berth_own", kept),
            _ => ("berth", &mut self.prepared),
        };
        let known =
            slots.iter().position(|sql| Arc::ptr_eq(sql, &statement.sql) || *sql == statement.sql);
        let slot = known.or((slots.len() < MAX_PREPARED).then_some(slots.len()));
        let name = slot.map_or(String::new(), |slot| format!("{prefix}_{slot}"));
        if known.is_none() {
            if slot.is_some() {
                frontend::close(b'S', &name, request)?;
                slots.push(statement.sql.clone());
            }
            frontend::parse(&name, &statement.sql, [], request)?;
        }
        let formats = statement.params.iter().map(values::format);
        frontend::bind("", &name, formats, &statement.params, values::encode, [], request)
            .map_err(|_| std::io::Error::other("a statement takes at most 32767 parameters"))?;
        if statement.wants_rows {
            frontend::describe(b'P', "", request)?;
        }
        frontend::execute("", 0, request)
    }
}

/// The outer error is one after which the connection is out of step.
async fn read_answer(
    reader: &mut (impl AsyncRead + Unpin),
    incoming: &mut BytesMut,
    statements: &[Statement],
) -> Result<(Result<Vec<Rows>, SqlError>, u8), SqlError> {
    let (mut results, mut rows, mut types) = (Vec::new(), Rows::default(), Vec::new());
    let (mut index, mut failure) = (0, None);
    loop {
        let blame = |error| SqlError { index: Some(index), ..error };
        let message = match next_message(reader, incoming).await {
            Ok(message) => message,
            Err(error) => return Err(failure.filter(is_farewell).unwrap_or(blame(error))),
        };
        let wants_rows = statements.get(index).is_some_and(|statement| statement.wants_rows);
        match message {
            Message::RowDescription(description) => {
                let columns = description
                    .fields()
                    .map(|field| Ok((field.name().to_owned(), field.type_oid())));
                (rows.columns, types) = columns.unzip()?;
            }
            Message::DataRow(row) if wants_rows => {
                let cells = row.ranges().enumerate().map(|(column, range)| {
                    Ok(values::decode(
                        types.get(column).copied().unwrap_or(0),
                        range.map(|range| &row.buffer()[range]),
                    ))
                });
                rows.push(cells.collect()?).map_err(blame)?;
            }
            Message::CommandComplete(body) => {
                if wants_rows {
                    rows.affected = body
                        .tag()?
                        .rsplit(' ')
                        .next()
                        .and_then(|count| count.parse().ok())
                        .unwrap_or(0);
                    results.push(std::mem::take(&mut rows));
                }
                index += 1;
            }
            Message::ErrorResponse(body) => failure = Some(blame(server_error(&body))),
            Message::ReadyForQuery(body) => {
                return Ok((failure.map_or(Ok(results), Err), body.status()));
            }
            _ => {}
        }
    }
}

/// Whether the error says why the connection ended.
fn is_farewell(error: &SqlError) -> bool {
    error.class() != super::ErrorClass::Statement
}

async fn next_message(
    reader: &mut (impl AsyncRead + Unpin),
    incoming: &mut BytesMut,
) -> Result<Message, SqlError> {
    loop {
        let length = incoming
            .get(1..5)
            .and_then(|bytes| bytes.try_into().ok())
            .map_or(0, u32::from_be_bytes);
        // Hex doubles a blob.
        if length as usize > 2 * MAX_RESULT_BYTES {
            return Err(SqlError::result_too_large());
        }
        if let Some(message) = Message::parse(incoming)? {
            return Ok(message);
        }
        incoming.reserve(64 << 10);
        if reader.read_buf(incoming).await? == 0 {
            return Err(SqlError::disconnected("the server closed the connection"));
        }
    }
}

fn server_error(body: &ErrorResponseBody) -> SqlError {
    let field = |kind| {
        let found = body.fields().find(|field| Ok(field.type_() == kind)).ok().flatten();
        found
            .map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
            .unwrap_or_default()
    };
    // Unlike the message, this severity is never translated. PgBouncer does not send it.
    SqlError { keeps_session: field(b'V') == "ERROR", ..SqlError::new(&field(b'C'), field(b'M')) }
}
