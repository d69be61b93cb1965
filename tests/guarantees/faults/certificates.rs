//! Two authorities and what they signed, made afresh for each use.

use std::process::Command;

use berth_tests::site::Output;
use tempfile::TempDir;

pub const PASSPHRASE: &str = "key-p4ssphrase";

/// | name | signed by | for |
/// | --- | --- | --- |
/// | `ca`, `other-ca` | themselves | |
/// | `server`, `misnamed` | `ca` | 127.0.0.1, and another address |
/// | `client` | `ca` | the user `client`. `locked.key` is its key under a passphrase |
/// | `stranger` | `other-ca` | the same user |
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        let signed = |by| format!("-CA {by}.crt -CAkey {by}.key -addext basicConstraints=CA:FALSE");
        let at = |address| format!("{} -addext subjectAltName=IP:{address}", signed("ca"));
        for (name, subject, options) in [
            ("ca", "ca", String::new()),
            ("other-ca", "other-ca", String::new()),
            ("server", "server", at("127.0.0.1")),
            ("misnamed", "server", at("127.0.0.2")),
            ("client", "client", signed("ca")),
            ("stranger", "client", signed("other-ca")),
        ] {
            certificates.openssl(&format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={subject} \
                 -keyout {name}.key -out {name}.crt {options}"
            ));
            let both = ["key", "crt"].map(|kind| certificates.read(&format!("{name}.{kind}")));
            std::fs::write(certificates.path(&format!("{name}.pem")), both.concat()).unwrap();
        }
        certificates.openssl(&format!(
            "pkey -in client.key -aes256 -passout pass:{PASSPHRASE} -out locked.key"
        ));
        certificates
    }

    /// `NAME.crt`, `NAME.key`, or `NAME.pem` with both.
    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    fn openssl(&self, line: &str) {
        Output::of(Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0), "")
            .ok();
    }
}
