//! PostgreSQL's logins, its TLS, and errors whose code alone would mislead.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use berth_tests::database::{self, Connection, Engine};
use berth_tests::host::Signal;
use berth_tests::site::Site;
use serde_json::json;
use xtask::postgres::Postgres;

use super::certificates::Certificates;
use super::secured_kafka::{PASSWORD, assert_host_refused, assert_refused};
use crate::{deaths, doing, execute, one_handler, plain, with_effects};

/// From `berth run`, in its log and its readiness, and from a command.
#[track_caller]
fn assert_url_is_refused(site: &Site, url: &str, cause: &str) {
    assert_refused(site.berth(&format!("outbox stats --log debug --database {url}")), cause);
    let host = site.spawn(&format!("run --log debug --database {url}"));
    assert_host_refused(host, "the database cannot be used", cause);
}

#[test]
fn a_wrong_password_or_an_untrusted_server_is_named_and_no_password_shown() {
    let (site, certificates) = (one_handler(""), Certificates::new());
    let (_, port, _) = database::server();
    let url = site.database.url_through(&format!("localhost:{port}"));
    let with_roots = |file: &str| {
        let url = url.replace(&database::password(), PASSWORD);
        url.replace("disable", &format!("verify-full&sslrootcert={file}"))
    };
    let trusted = berth_tests::from_xtask("BERTH_TEST_DATABASE_CA");
    for (roots, cause) in [
        (&*trusted, "password authentication failed"),
        (&certificates.path("ca.crt"), "certificate verify failed"),
        ("system", "certificate verify failed"),
        ("missing.crt", "cannot read `sslrootcert` missing.crt"),
    ] {
        assert_url_is_refused(&site, &with_roots(roots), cause);
    }
}

#[test]
fn a_client_certificate_logs_in_and_a_bad_one_is_named() {
    let (mut server, certificates) = (Postgres::start().unwrap(), Certificates::new());
    let [(_, superuser), (_, server_certificate)] = server.variables();
    let data = Path::new(&server_certificate).parent().unwrap();
    std::fs::write(data.join("clients.crt"), certificates.read("ca.crt")).unwrap();
    let connection = Connection::open(&superuser);
    connection.execute("create role client login superuser");
    connection.execute("alter system set ssl_ca_file = 'clients.crt'");
    std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 cert").unwrap();
    server.stop(Signal::INT).unwrap();
    server.start_again().unwrap();

    // The server's certificate is for `localhost`, which `verify-ca` does not look at.
    let address = superuser.split_once('@').unwrap().1;
    let bare =
        format!("postgres://client@{address}?sslmode=verify-ca&sslrootcert={server_certificate}");
    let url = |certificate, key| {
        let [certificate, key] = [certificate, key].map(|file| certificates.path(file));
        format!("{bare}&sslcert={certificate}&sslkey={key}")
    };
    let site = one_handler(&format!("database.url = '{}'", url("client.crt", "client.key")));
    site.publish([plain("1")]);
    site.run().await_handled("1");

    for (url, cause) in [
        (bare.clone(), "requires a valid client certificate"),
        (url("stranger.crt", "stranger.key"), "the server may have refused `sslcert`"),
        (url("client.crt", "stranger.key"), "`sslkey` does not belong to `sslcert`"),
        (url("client.crt", "locked.key"), "with no passphrase"),
    ] {
        assert_url_is_refused(&site, &url, cause);
    }
}

#[test]
fn a_server_without_tls_gets_no_login_where_tls_was_asked_for() {
    let (site, server) = (Site::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    for parameter in ["sslmode=require", "sslmode=verify-full", "sslrootcert=system"] {
        std::thread::scope(|threads| {
            let heard = threads.spawn(|| {
                let (mut client, mut request) = (server.accept().unwrap().0, [0; 8]);
                client.read_exact(&mut request).unwrap();
                client.write_all(b"N").unwrap();
                client.read(&mut request).unwrap()
            });
            let url = format!("postgres://me:{PASSWORD}@{address}/shop?{parameter}");
            let output = site.berth(&format!("outbox stats --database {url}"));
            assert_eq!(heard.join().unwrap(), 0, "{parameter}");
            assert_refused(output, "does not offer TLS");
        });
    }
}

/// PostgreSQL gives both the code of a broken connection.
#[test]
fn a_malformed_parameter_is_the_events_fault_and_no_outage() {
    let site = with_effects(Engine::Postgres, "");
    site.publish([
        doing("short", [execute("select $1::bigint", json!([[1]]))]),
        doing("missing", [execute("select $1::bigint", json!([]))]),
    ]);
    let host = site.run();
    assert_eq!(deaths(&site, 2), ["short SQL_08P01", "missing SQL_08P01"]);
    assert_eq!(host.lines_with("no attempt"), [""; 0]);
}
