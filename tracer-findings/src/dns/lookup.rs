use crate::prelude::*;

finding! {
    code: "dns-lookup",
    cause: "Note: a lookup as it was seen, in `tail --dns`.",
    names: "The name, the resolver, the answer and its time.",
    fix: "None is needed.",
    fixtures: &[Fires("dns-lookup"), Silent("dns-no-such-name")],
}

/// A lookup as it was seen, with no diagnosis. `last` is the query that settled it.
pub fn of(node: &str, lookup: &SeenLookup, last: &Query) -> Finding {
    let (queries, addresses) = (&lookup.queries, lookup.addresses());
    let outcome = if addresses.is_empty() { tries::outcome(&last.reply) } else { list(addresses) };
    let tries: Vec<_> = queries.chunk_by(|a, b| a.name == b.name).collect();
    let longest = tries.iter().filter_map(|tried| tried.iter().map(|query| query.micros).max());
    let took = longest.fold(0, u64::saturating_add);
    let (records, names) = (list(queries.iter().map(|query| &query.record)), count(tries.len(), "name"));
    let (name, server) = (&last.name, last.flow.server.ip());
    let title = format!("{name} {records} at {server}: {outcome} ({names}, {})", millis(took));
    Finding::error(key![CODE, name, server, outcome], Basis::Observed, title)
        .severity(Severity::Note)
        .because_all(Cluster, tries::hops(node, queries).into_iter().map(|hop| hop.text))
}
