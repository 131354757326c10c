//! Which object a failure's Event goes on, who writes it, and what it says.

use tracer_diagnose::report::Code;
use tracer_evidence::change::Object;
use tracer_evidence::request::TellOwner;

use crate::event::Event;

/// A longer fix is YAML, which `explain` prints.
const MAX_FIX_LINES: usize = 2;

/// `None` if no pod or Service takes part.
pub fn of(event: &Event) -> Option<TellOwner> {
    let parties = &event.parties;
    let pod = || parties.backend_pod.clone().or_else(|| parties.src_pod.clone()).map(Object::Pod);
    let object = parties.service.clone().map(Object::Service).or_else(pod)?;
    let mut message = format!("{} → {} ({}): {}.", event.src, event.dst, event.verdict, event.title);
    let fix: Vec<_> = event.fix.lines().map(str::trim).collect();
    if (1..=MAX_FIX_LINES).contains(&fix.len()) {
        message += &format!(" Fix: {}", fix.join(" "));
    }
    message += &format!(" (see `{}`)", event.explain_command());
    Some(TellOwner {
        destination: destination(event),
        object,
        code: event.code.clone(),
        message,
        count: event.count,
    })
}

/// All clients of one broken thing must give the same text. A lookup's fault is the resolver's or the name's.
fn destination(event: &Event) -> String {
    let of_resolver = [Code::DnsUnanswered, Code::DnsUpstreamFailure].map(Code::as_str);
    if event.is_lookup() && (!event.code.starts_with("dns-") || of_resolver.contains(&event.code.as_str())) {
        return event.flow.server.to_string();
    }
    event.destination()
}

#[cfg(test)]
mod tests {
    use tracer_diagnose::report::Verdict;
    use tracer_evidence::cluster::Name;

    use super::*;
    use crate::ends::tests::{refusal, to_outside};

    #[test]
    fn a_service_is_marked_and_not_its_clients() {
        let told = of(&refusal()).unwrap();
        assert_eq!(
            (told.object, &*told.destination),
            (Object::Service(Name::new("data", "db")), "data/svc/db")
        );
        assert!(told.message.ends_with("Fix: set targetPort to 8081 (see `tracer explain data/svc/db`)"));
    }

    #[test]
    fn a_silent_resolver_is_one_destination_whatever_the_name() {
        let lookup = |name, code: Code| {
            destination(&Event { verdict: Verdict::DnsFailure, code: code.to_string(), ..to_outside(name) })
        };
        assert_eq!(lookup("a.example", Code::DnsUnanswered), lookup("b.example", Code::FirewallRule));
        assert_eq!(lookup("a.example", Code::DnsNoSuchName), "a.example");
    }
}
