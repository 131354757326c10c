use crate::prelude::*;

finding! {
    code: "dns-search-amplification",
    cause: "Warning: `ndots` multiplies each lookup of an outside name.",
    seen_as: &[Verdict::Degraded],
    names: "The queries and the time that are wasted.",
    fix: "Write the name with its trailing dot, or lower `ndots` in the pod's `dnsConfig`.",
    fixtures: &[Fires("dns-search-amplification"), Silent("dns-search-captured")],
}

/// With fewer suffixes than this, the waste is not worth a word.
const MIN_WASTED_TRIES: usize = 2;

/// `found` is the full name that gave the addresses.
pub fn of(asking: Asking, found: &str) -> Option<Finding> {
    let Asking { client, host, config, queries, .. } = asking;
    let wasted: Vec<_> = queries.iter().filter(|query| asking.suffix_of(&query.name).is_some()).collect();
    let tries: Vec<_> = wasted.chunk_by(|a, b| a.name == b.name).collect();
    let knows_ndots = !config.refused.iter().any(|file| file == "resolv.conf");
    if !knows_ndots || found != asking.bare() || asking.is_cluster_name() || tries.len() < MIN_WASTED_TRIES {
        return None;
    }
    let longest = tries.iter().filter_map(|tried| tried.iter().map(|query| query.micros).max());
    let micros = longest.fold(0, u64::saturating_add);
    let (dots, ndots) = (host.matches('.').count(), config.ndots);
    let (has, names) = (count(dots, "dot"), list(wasted.iter().map(|query| &query.name)));
    let title = format!("each lookup of {host} wastes {} of {} queries", wasted.len(), queries.len());
    let fix = format!(
        "write `{host}.` with its trailing dot, or set ndots to {dots} in the pod's dnsConfig.options"
    );
    let finding = asking
        .finding(key![CODE, host], title)
        .severity(Severity::Warning)
        .because(client, format!("It has {has}, and ndots is {ndots}, so the search list comes first."))
        .because(client, format!("These misses took {}: {names}.", millis(micros)));
    Some(finding.fix(fix))
}
