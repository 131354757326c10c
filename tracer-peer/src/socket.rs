//! TCP sockets fit for a network that may be broken.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// With IPv6 and TCP headers a packet stays under 1,200 bytes, so it crosses a path that loses large ones.
const MAX_SEGMENT_BYTES: u32 = 1100;
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);
/// Keep-alives pause while data is unacknowledged; this ends such a connection as soon.
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: i32 = 1024;

/// Accepted sockets inherit the listener's options.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = tuned(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    TcpSocket::from_std_stream(tuned(address)?.into()).connect(address).await
}

fn tuned(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_mss(MAX_SEGMENT_BYTES)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT))?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use socket2::SockRef;

    use super::*;

    #[tokio::test]
    async fn both_ends_are_tuned() {
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        let client = dial(listener.local_addr().unwrap()).await.unwrap();
        let (server, _) = listener.accept().await.unwrap();
        for socket in [SockRef::from(&client), SockRef::from(&server)] {
            assert!(socket.tcp_mss().unwrap() <= MAX_SEGMENT_BYTES);
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            assert_eq!(socket.tcp_user_timeout().unwrap(), Some(UNACKNOWLEDGED_TIMEOUT));
        }
    }
}
