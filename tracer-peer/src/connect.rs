//! Calling another node's agent.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use crate::authority::certified_name;
use crate::error::{Error, Result};
use crate::{Channel, Identity, socket};

/// Connects to `address`, and checks that the agent there is that of `node`.
pub async fn connect(
    identity: &Identity,
    node: &str,
    address: SocketAddr,
    timeout: Duration,
) -> Result<Channel> {
    let connector = TlsConnector::from(identity.credentials(SystemTime::now())?.client);
    let name = ServerName::try_from(certified_name(node)).map_err(Error::certificate)?;
    let attempt = async {
        let stream = socket::dial(address).await.map_err(|cause| Error::Connect { address, cause })?;
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(Channel::new(stream)),
            Err(cause) if names_another(&cause) => Err(Error::WrongNode { address, node: node.to_owned() }),
            Err(cause) => Err(Error::Handshake { address, cause }),
        }
    };
    tokio::time::timeout(timeout, attempt).await.map_err(|_| Error::Timeout { address, timeout })?
}

fn names_another(cause: &io::Error) -> bool {
    matches!(
        cause.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
    )
}
