//! Measures DNS throughput through watched veths, against the same with no agent.

use std::net::UdpSocket;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use tracer_tests::app;
use tracer_tests::plain_host::PlainHost;

/// `bench.test A`.
const QUERY: &[u8] = b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x05bench\x04test\0\0\x01\0\x01";
const COREFILE: &str = ". {\n hosts /dev/null {\n 192.0.2.1 bench.test\n }\n}\n";
/// How many queries are under way at once.
const WINDOW: u16 = 32;
const LOST: Duration = Duration::from_millis(200);

/// Needs root, and CoreDNS in the folder that K8S_BIN names
#[derive(Parser)]
struct Args {
    /// The agent, built for release
    #[arg(required_unless_present = "ask")]
    tracer: Option<PathBuf>,
    /// How often both are measured
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..=50))]
    rounds: u8,
    /// The length of one measurement
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=10))]
    seconds: u8,
    /// Be the client of this server, and print its replies a second
    #[arg(long, hide = true)]
    ask: Option<String>,
}

fn main() -> Result<()> {
    app::run_if_named();
    let args = Args::parse();
    match (&args.ask, &args.tracer) {
        (Some(server), _) => println!("{}", ask(server, Duration::from_secs(args.seconds.into()))?),
        (None, tracer) => compare(&args, tracer.as_ref().context("name the agent")?)?,
    }
    Ok(())
}

fn compare(args: &Args, tracer: &std::path::Path) -> Result<()> {
    let mut plain = PlainHost::start("bench")?;
    plain.add_namespace("client")?;
    let server = plain.add_namespace("server")?;
    plain.host.install(&std::env::current_exe()?, "dns-bench")?;
    plain.host.write("/run/lab/Corefile", COREFILE)?;
    let coredns =
        plain.host.spawn("dns", "nsenter --net=/run/netns/server coredns -conf /run/lab/Corefile")?;
    coredns.await_output("CoreDNS-", 20)?;
    let client =
        format!("nsenter --net=/run/netns/client dns-bench --ask {server} --seconds {}", args.seconds);

    let mut ratios = Vec::new();
    let mut before: f64 = plain.host.run(&client)?.parse()?;
    for _ in 0..args.rounds {
        plain.start_agent(tracer)?;
        let watched: f64 = plain.host.run(&client)?.parse()?;
        plain.stop_agent()?;
        let after: f64 = plain.host.run(&client)?.parse()?;
        let bare = f64::midpoint(before, after);
        println!("{bare:7.0} replies a second with no agent, {watched:7.0} with one: {:.3}", watched / bare);
        ratios.push(watched / bare);
        before = after;
    }
    ratios.sort_by(f64::total_cmp);
    println!("median: {:.3}", ratios[ratios.len() / 2]);
    Ok(())
}

fn ask(server: &str, time: Duration) -> Result<f64> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect((server, 53))?;
    socket.set_read_timeout(Some(LOST))?;
    let (mut query, mut id) = (QUERY.to_vec(), 0_u16);
    let mut send = || {
        id = id.wrapping_add(1);
        query[..2].copy_from_slice(&id.to_be_bytes());
        socket.send(&query).map(drop)
    };
    (0..WINDOW).try_for_each(|_| send())?;
    let (start, mut replies, mut buffer) = (Instant::now(), 0_u32, [0; 512]);
    while start.elapsed() < time {
        replies += u32::from(socket.recv(&mut buffer).is_ok());
        send()?;
    }
    Ok(f64::from(replies) / start.elapsed().as_secs_f64())
}
