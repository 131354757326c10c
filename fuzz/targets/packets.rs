//! An IP packet with DNS in it, as a pod or a server may send it, and the head of an HTTP reply.
#![no_main]

use hickory_proto::rr::RecordType;
use tracer_fuzz::dns::captured::DnsMessage;
use tracer_fuzz::dns::wire::Question;
use tracer_fuzz::http;
use tracer_fuzz::observe::frame;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A reply may come in parts.
    let mut start = 0;
    [&data[..data.len() / 2], data].into_iter().find_map(|so_far| http::parse(so_far, &mut start));

    let Some((flow, payload)) = frame::read(data) else { return };
    for (name, _) in
        DnsMessage::all_in(flow.protocol, payload).into_iter().flat_map(|message| message.question)
    {
        assert!(!name.contains(char::is_control), "{name:?}");
        // As the answer to a probe, it must have that question's id.
        if let Some(question) = Question::new(&name, RecordType::A, true) {
            question.read(&[&question.bytes[..2], &payload[2..]].concat());
        }
    }
});
