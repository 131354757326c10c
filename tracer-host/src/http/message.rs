//! Writes the request, and reads the head of the reply from a server that may be hostile.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tracer_evidence::http::{DetectedProtocol, End, MAX_HEAD_BYTES, Response, Url};

use crate::{Context, Result};

const MAX_HEADERS: usize = 256;
const MAX_KEPT_CHARS: usize = 200;
/// Closing with unread data sends a reset, which servers log. So this much is read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
const LINGER: Duration = Duration::from_secs(1);

pub fn authority(host: &str, port: u16, url: &Url) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    if port == if url.tls { 443 } else { 80 } { host } else { format!("{host}:{port}") }
}

pub fn request(host: &str, port: u16, url: &Url) -> Result<String> {
    let host = authority(host, port, url);
    let query = url.private.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("{}{query}", url.path);
    // The request may have come from another agent, and must not become two.
    if !target.starts_with('/') || !target.bytes().chain(host.bytes()).all(|byte| byte.is_ascii_graphic()) {
        return Err(io::Error::other("the URL is not percent-encoded")).context("write the request");
    }
    let authorization = url.private.credentials.as_ref().map(|credentials| {
        let colon = if credentials.contains(':') { "" } else { ":" };
        let plain: Vec<u8> = percent_decode_str(credentials).chain(colon.bytes()).collect();
        format!("Authorization: Basic {}\r\n", STANDARD.encode(plain))
    });
    Ok(format!(
        "GET {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: tracer/{}\r\nAccept: */*\r\n{}Connection: close\r\n\r\n",
        env!("CARGO_PKG_VERSION"),
        authorization.unwrap_or_default()
    ))
}

pub async fn exchange<S>(mut stream: S, request: &str) -> io::Result<End>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // A server that has already hung up may have said why, so reading goes on.
    if stream.write_all(request.as_bytes()).await.is_ok() {
        stream.flush().await.ok();
    }
    let end = read_head(&mut stream).await?;
    discard(stream);
    Ok(end)
}

pub fn discard(mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    tokio::spawn(timeout(LINGER, async move {
        tokio::io::copy(&mut (&mut stream).take(MAX_DISCARDED_BYTES), &mut tokio::io::sink()).await?;
        stream.shutdown().await
    }));
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<End> {
    let (mut bytes, mut start) = (Vec::with_capacity(4096), 0);
    let mut stream = stream.take(MAX_HEAD_BYTES as u64);
    while stream.read_buf(&mut bytes).await? > 0 {
        if let Some(end) = parse(&bytes, &mut start) {
            return Ok(end);
        }
    }
    Ok(if bytes.len() >= MAX_HEAD_BYTES { End::Oversized } else { End::Closed })
}

/// `None` while it needs more. `start` moves past interim replies, such as 103.
pub fn parse(bytes: &[u8], start: &mut usize) -> Option<End> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut reply = httparse::Response::new(&mut headers);
        let mut config = httparse::ParserConfig::default();
        config
            .ignore_invalid_headers_in_responses(true)
            .allow_multiple_spaces_in_response_status_delimiters(true);
        let length = match config.parse_response(&mut reply, &bytes[*start..]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => return None,
            Err(httparse::Error::TooManyHeaders) => return Some(End::Oversized),
            Err(_) => return Some(End::Foreign(speech(bytes))),
        };
        let status = reply.code?;
        if status >= 200 || status == 101 {
            let header = |name: &str| {
                let found = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
                Some(String::from_utf8_lossy(found.value))
            };
            let short = |text: &str| text.chars().take(MAX_KEPT_CHARS).collect::<String>();
            let location = header("location").map(|location| short(&without_private(&location)));
            let server = header("server").map(|server| short(&server));
            return Some(End::Answered(Response { status, server, location }));
        }
        *start += length;
    }
}

fn speech(bytes: &[u8]) -> DetectedProtocol {
    match bytes {
        // A record with an alert or a handshake.
        [21 | 22, 3, ..] => DetectedProtocol::Tls,
        // A SETTINGS or GOAWAY frame on stream 0.
        [0, _, _, 4 | 7, _, 0, 0, 0, 0, ..] => DetectedProtocol::Http2,
        _ => DetectedProtocol::Other,
    }
}

fn without_private(location: &str) -> String {
    let location = location.split(['?', '#', ';']).next().unwrap_or_default();
    let Some((scheme, rest)) = location.split_once("//") else { return location.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}//{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use tracer_evidence::http::Private;

    use super::*;

    fn read(mut reply: impl AsyncRead + Unpin) -> End {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(read_head(&mut reply))
            .unwrap()
    }

    #[test]
    fn keeps_the_final_status_and_no_secret() {
        let reply = b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 302 Found\r\nSet-Cookie: a\r\nSERVER: edge\r\n\
                      Location: https://me:pw@sso.test/in?token=t\r\n\r\nbody";
        let (server, location) = (Some("edge".into()), Some("https://sso.test/in".into()));
        assert_eq!(read(&reply[..]), End::Answered(Response { status: 302, server, location }));
    }

    #[test]
    fn an_endless_or_foreign_reply_ends() {
        assert_eq!(read(b"HTTP/1.1 200 OK\r\nA: ".chain(tokio::io::repeat(b'a'))), End::Oversized);
        assert_eq!(read("HTTP/1.1 100 Go\r\n\r\n".repeat(5000).as_bytes()), End::Oversized);
        assert_eq!(read(&b"HTTP/1.1 20"[..]), End::Closed);
        assert_eq!(read(&b"SSH-2.0-x\r\n"[..]), End::Foreign(DetectedProtocol::Other));
        assert_eq!(read(&[21, 3, 1, 0, 2, 2, 70][..]), End::Foreign(DetectedProtocol::Tls));
        assert_eq!(read(&[0, 0, 6, 4, 0, 0, 0, 0, 0][..]), End::Foreign(DetectedProtocol::Http2));
    }

    #[test]
    fn a_request_carries_the_whole_url_and_no_further_line() {
        let private = Private { query: Some("a=1".into()), credentials: Some("me:p%40".into()) };
        let url = Url { tls: true, path: "/x".into(), has_query: true, private, ..Url::default() };
        let text = request("fd00::1", 80, &url).unwrap();
        assert!(text.starts_with("GET /x?a=1 HTTP/1.1\r\nHost: [fd00::1]:80\r\n"), "{text}");
        assert!(text.contains("Authorization: Basic bWU6cEA=\r\n"), "{text}");
        assert!(request("web", 80, &Url { path: "/\r\nX: y".into(), ..url }).is_err());
    }
}
