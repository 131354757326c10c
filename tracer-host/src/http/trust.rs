//! Finds the CAs that a pod's application may trust, inside the pod's root and as its user.

use rustls::pki_types::pem::PemObject;

use crate::dns::files::Etc;
use crate::prelude::*;
use crate::{Context, Host, Result, procfs};

/// Where Debian and Alpine, Red Hat, SUSE and OpenSSL keep theirs. The first that exists counts.
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Go reads every file here, so a CA is often mounted beside the bundle.
const FOLDER: &str = "/etc/ssl/certs";
/// Clients of the API server trust this one, and of OpenShift's Services the second.
const OF_THE_CLUSTER: [&str; 2] = [
    "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
    "/var/run/secrets/kubernetes.io/serviceaccount/service-ca.crt",
];
const FILE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
const FOLDER_VARIABLE: &str = "SSL_CERT_DIR";
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
const MAX_FOLDERS: usize = 4;
const MAX_FOLDER_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct Stores {
    pub read: Vec<Store>,
    /// Those that the application may use and the agent cannot read.
    pub unread: Vec<String>,
}

#[derive(Debug)]
pub struct Store {
    /// A path, or a variable's name. Its value is never told.
    pub name: String,
    pub ca_certs: Vec<CertificateDer<'static>>,
    /// Whether it is meant for any server, so that an issuer's absence from it means something.
    pub is_general: bool,
}

impl Host {
    pub(super) async fn trust_stores(&self, actor: &ProbeIdentity) -> Result<Stores> {
        let pid = actor.pid;
        let process = tokio::task::spawn_blocking(move || pid.map(Process::read).unwrap_or_default());
        let process = process.await.map_err(io::Error::other).context("read the pod's environment")?;
        self.as_actor(actor, move |resolver| Ok(Stores::find(&resolver.etc, &process))).await
    }
}

#[derive(Default)]
pub struct Process {
    environment: String,
    is_java: bool,
}

impl Process {
    pub fn read(pid: u32) -> Self {
        let environment = procfs::read_up_to(format!("/proc/{pid}/environ"), MAX_ENVIRONMENT_BYTES);
        let is_java = procfs::read(format!("/proc/{pid}/comm")).is_some_and(|it| it.trim() == "java");
        Self { environment: environment.unwrap_or_default(), is_java }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut values =
            self.environment.split('\0').filter_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        values.next().filter(|value| !value.is_empty())
    }
}

impl Stores {
    pub fn find(root: &Etc, process: &Process) -> Self {
        let mut stores = Self::default();
        for name in FILE_VARIABLES {
            if let Some(path) = process.variable(name) {
                stores.add(format!("${name}"), root.read_regular(path).ok(), true);
            }
        }
        if let Some(folders) = process.variable(FOLDER_VARIABLE) {
            let texts = folders.split(':').take(MAX_FOLDERS).map(|folder| read_folder(root, folder));
            stores.add(format!("${FOLDER_VARIABLE}"), Some(texts.collect()), true);
        }
        if let Some(path) = BUNDLES.into_iter().find(|path| root.root_has(path)) {
            stores.add(path.to_owned(), root.read_regular(path).ok(), true);
        }
        let others = OF_THE_CLUSTER.map(|path| (path, root.read_regular(path).unwrap_or_default()));
        for (path, text) in [(FOLDER, read_folder(root, FOLDER))].into_iter().chain(others) {
            stores.add(path.to_owned(), Some(text), false);
        }
        if process.is_java || process.environment.contains("javax.net.ssl.trustStore") {
            stores.unread.push("of Java".to_owned());
        }
        stores
    }

    fn add(&mut self, name: String, text: Option<String>, is_general: bool) {
        let is_empty = text.as_ref().is_some_and(String::is_empty);
        let text = text.unwrap_or_default();
        let ca_certs: Vec<_> =
            CertificateDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok).collect();
        if !ca_certs.is_empty() {
            self.read.push(Store { name, ca_certs, is_general });
        } else if is_general && !is_empty {
            self.unread.push(name);
        }
    }
}

/// The text of all its small files.
fn read_folder(root: &Etc, folder: &str) -> String {
    let mut text = String::new();
    for name in root.list(folder).unwrap_or_default() {
        if text.len() < MAX_FOLDER_BYTES {
            text += &root.read_regular(&format!("{folder}/{name}")).unwrap_or_default();
            text.push('\n');
        }
    }
    text
}
