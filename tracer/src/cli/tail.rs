//! `tracer tail`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use tracer_diagnose::parse;
use tracer_diagnose::report::Code;
use tracer_diagnose::words::printable;
use tracer_evidence::{Timestamp, names};

use super::Format;
use crate::event::Filter;
use crate::protocol::{Command, Feed, Subscription};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t, ignore_case = true, help = "The form of each line")]
    output: Format,
    /// Begin with the failures on record since this time (10m, or RFC 3339)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Print the failures on record, and end
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(socket: &Path, args: Args) -> Result<()> {
    let known = || Code::ALL.iter().map(Code::to_string);
    if let Some(code) =
        args.filter.codes.iter().find(|code| !known().any(|known| known.eq_ignore_ascii_case(code)))
    {
        bail!("there is no finding code {code}; nearest: {}", names::nearest(code, known()).join(", "));
    }
    let since = args.since.map(|time| parse::since(&time, Timestamp::now())).transpose()?;
    let since = since.or(args.no_follow.then_some(Timestamp::UNIX_EPOCH));
    let subscription = Subscription { filter: args.filter, since, follow: !args.no_follow };
    let mut channel = super::send(socket, &Command::Tail(subscription)).await?;
    while let Some(feed) = channel.recv().await? {
        match (feed, args.output) {
            (Feed::Event(event), Format::Text) => writeln!(anstream::stdout(), "{}", render::event(&event))?,
            (Feed::Event(event), Format::Json) => {
                writeln!(std::io::stdout(), "{}", serde_json::to_string(&event)?)?
            }
            (Feed::Remark(remark) | Feed::Blind(remark), _) => {
                writeln!(std::io::stderr(), "{}", printable(&remark))?
            }
            (Feed::CaughtUp, _) if args.no_follow => return Ok(()),
            (Feed::CaughtUp, _) => {}
        }
    }
    bail!("the agent stopped; run this again once it is back")
}
