//! Sizes a delay from a measured gap, and writes the patch that applies it.

use jiff::SignedDuration;
use serde_json::{Value, json};
use tracer_evidence::cluster::{Container, Name, Pod, PreStop};

use crate::report::Finding;
use crate::words::{kubectl, quote};

const STEP_SECONDS: u32 = 5;
const MAX_MARGIN_SECONDS: f64 = 30.0;
const DEFAULT_GRACE_SECONDS: u32 = 30;
/// The grace period runs during the hook, and the server needs this much of it afterwards.
const SHUTDOWN_SECONDS: u32 = 10;

/// Like `4.2 s`.
pub fn seconds(gap: SignedDuration) -> String {
    match gap.as_secs_f64() {
        short if short < 0.05 => "less than 0.1 s".to_owned(),
        seconds => format!("{seconds:.1} s"),
    }
}

/// The gap and as much again, up to half a minute more, since the next rollout may lag longer.
pub fn delay_for(gap: SignedDuration) -> u32 {
    let gap = gap.as_secs_f64().max(0.0);
    ((gap + gap.min(MAX_MARGIN_SECONDS)).ceil() as u32)
        .max(1)
        .div_ceil(STEP_SECONDS)
        .saturating_mul(STEP_SECONDS)
}

#[derive(Debug, PartialEq)]
struct Shutdown {
    sleep: u32,
    /// Set if the present one is too short.
    grace: Option<u32>,
}

fn shutdown(needed: SignedDuration, hook: Option<PreStop>, grace: Option<u32>) -> Shutdown {
    let present = if let Some(PreStop::Sleep(seconds)) = hook { seconds } else { 0 };
    let grace = grace.unwrap_or(DEFAULT_GRACE_SECONDS);
    // A sleep that the grace period cut short may be long enough as it is.
    let least = if present >= grace { present } else { present + 1 };
    let sleep = delay_for(needed).max(least);
    let left = grace.saturating_sub(present).max(SHUTDOWN_SECONDS);
    Shutdown {
        sleep,
        grace: (grace < sleep.saturating_add(SHUTDOWN_SECONDS)).then(|| sleep.saturating_add(left)),
    }
}

/// Adds the fix that keeps the pod serving for `needed` after it is told to stop.
pub fn keep_serving(
    finding: Finding,
    pod: &Pod,
    container: Option<&Container>,
    needed: SignedDuration,
) -> Finding {
    let name = container.map_or(&pod.default_container, |container| &container.name);
    let hook = container.and_then(|container| container.pre_stop);
    let Shutdown { sleep, grace } = shutdown(needed, hook, pod.grace_seconds);
    let longer = grace.map(|grace| format!(", and raise terminationGracePeriodSeconds to {grace}"));
    let longer = longer.unwrap_or_default();
    let advice = match hook {
        None => format!("give container {name} a preStop sleep of {sleep} s{longer}"),
        Some(PreStop::Sleep(now)) => {
            format!("give container {name} a preStop sleep of {sleep} s in place of {now} s{longer}")
        }
        Some(PreStop::Other) => {
            return finding.fix(format!(
                "begin the preStop hook of container {name} with a sleep of {sleep} s{longer}"
            ));
        }
    };
    let mut handler = json!({"sleep": {"seconds": sleep}});
    if hook.is_some() {
        handler["exec"] = Value::Null;
    }
    let mut spec = json!({"containers": [{"name": name, "lifecycle": {"preStop": handler}}]});
    if let Some(grace) = grace {
        spec["terminationGracePeriodSeconds"] = grace.into();
    }
    match patch(pod, &spec) {
        Some(command) => finding
            .fix(format!("{advice}. The pods that this replaces still lack it. From Kubernetes 1.30:"))
            .run(command),
        None => finding.fix(advice),
    }
}

/// The command that merges `spec` into the pod's template, if kubectl can do that.
pub fn patch(pod: &Pod, spec: &Value) -> Option<String> {
    let workload = pod.workload.as_ref()?;
    let kind = ["Deployment", "StatefulSet", "DaemonSet"].into_iter().find(|kind| *kind == workload.kind)?;
    let name = Name::new(&pod.name.namespace, &workload.name);
    let patch = json!({"spec": {"template": {"spec": spec}}}).to_string();
    Some(format!("{} -p {}", kubectl(&format!("patch {}", kind.to_lowercase()), &name), quote(&patch)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_covers_its_gap_with_room_to_spare() {
        let delays = [-500, 0, 2500, 2600, 4200, 100_000].map(SignedDuration::from_millis).map(delay_for);
        assert_eq!(delays, [5, 5, 5, 10, 10, 130]);
    }

    #[test]
    fn the_sleep_outlasts_the_present_one_and_the_grace_period_outlasts_the_sleep() {
        let plan = |needed, hook, grace| {
            let Shutdown { sleep, grace } = shutdown(SignedDuration::from_secs(needed), hook, grace);
            (sleep, grace)
        };
        assert_eq!(plan(4, None, None), (10, None));
        assert_eq!(plan(4, None, Some(1)), (10, Some(20)));
        assert_eq!(plan(14, Some(PreStop::Sleep(10)), Some(30)), (30, Some(50)));
        assert_eq!(plan(0, Some(PreStop::Sleep(10)), Some(30)), (11, None));
        assert_eq!(plan(6, Some(PreStop::Sleep(60)), Some(5)), (60, Some(70)));
    }
}
