//! BTF, as the kernel's own and as a module's on top of that.
#![no_main]

use tracer_fuzz::btf::Btf;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let kernel = || Btf::default().with(data);
    for btf in kernel().into_iter().chain(kernel().and_then(|kernel| kernel.with(data))) {
        for path in
            ["sk_buff.dev", "sk_buff.pkt_type", "net.ns.inum", "sk_buff.dev.ifindex", "sk_buff.missing"]
        {
            btf.bit_offset(path);
        }
        btf.size("sk_buff");
        btf.enumerators("skb_drop_reason");
        btf.argument("kfree_skb", "skb_drop_reason");
    }
});
