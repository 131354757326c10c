//! A reader of a netfilter queue. It widens a race of microseconds into one that a test always wins.

use std::io::{self, Read};

use socket2::{Domain, Protocol, Socket, Type};

use super::READY;

const AF_NETLINK: i32 = 16;
const NETLINK_NETFILTER: i32 = 12;
const REQUEST: u16 = 1;
const ACKNOWLEDGE: u16 = 4;
const HEADER_LEN: usize = 16;

// The messages of nfnetlink_queue, each with the one attribute that it needs here.
const COMMAND: (u16, u16) = (0x302, 1);
const SET_COPY_MODE: (u16, u16) = (0x302, 2);
const JUDGE_UP_TO: (u16, u16) = (0x303, 2);
const BIND: &[u8] = &[1, 0, 0, 0];
const NO_PAYLOAD: &[u8] = &[0, 0, 0, 0, 1];
const ACCEPT: u32 = 1;

pub fn gate(queue: u16) -> io::Result<()> {
    let mut socket =
        Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_NETFILTER)))?;
    let mut buffer = [0; 4096];
    for (kind, value) in [(COMMAND, BIND), (SET_COPY_MODE, NO_PAYLOAD)] {
        socket.send(&message(kind, REQUEST | ACKNOWLEDGE, queue, value))?;
        let length = socket.read(&mut buffer)?;
        if !buffer[HEADER_LEN..length].starts_with(&[0; 4]) {
            return Err(io::Error::other(format!("cannot bind to queue {queue}")));
        }
    }
    println!("{READY}");
    // The kernel numbers a queue's packets from 1, and sends a message for each.
    for number in 1..=u32::from(u16::MAX) {
        if socket.read(&mut buffer)? == 0 {
            break;
        }
        if number == 1 {
            println!("holding");
        } else {
            let verdict = [ACCEPT, number].map(u32::to_be_bytes).concat();
            socket.send(&message(JUDGE_UP_TO, REQUEST, queue, &verdict))?;
        }
    }
    Ok(())
}

fn message((kind, attribute): (u16, u16), flags: u16, queue: u16, value: &[u8]) -> Vec<u8> {
    let attribute_len = 4 + value.len() as u16;
    let body =
        [&[0, 0][..], &queue.to_be_bytes(), &attribute_len.to_ne_bytes(), &attribute.to_ne_bytes(), value]
            .concat();
    let length = (HEADER_LEN + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}
