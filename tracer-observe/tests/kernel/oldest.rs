//! The programs use nothing that Linux 5.10 lacks. The numbers are those of its `linux/bpf.h`.

use aya_obj::Object;
use aya_obj::generated::bpf_insn;
use tracer_common::layout::CAST_PLACEHOLDER;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracer-ebpf"));

const LAST_HELPER: i32 = 155;
const LAST_MAP_TYPE: u32 = 28;
/// In an atomic instruction. The others, and all that return a value, came with 5.12.
const PLAIN_ADD: i32 = 0;
const CALLS_A_HELPER: u8 = 0;
const CALLS_A_SUBPROGRAM: u8 = 1;

fn lack(instruction: &bpf_insn) -> Option<&'static str> {
    let (source, bpf_insn { code, off, imm, .. }) = (instruction.src_reg(), *instruction);
    Some(match code {
        // An old verifier removes it unread.
        0x85 if imm.cast_unsigned() == CAST_PLACEHOLDER => return None,
        0x85 if source == CALLS_A_HELPER && imm > LAST_HELPER => "a newer helper",
        0x85 if source > CALLS_A_SUBPROGRAM => "a call of a kernel function",
        0xc3 | 0xdb if imm != PLAIN_ADD => "an atomic other than a plain addition",
        0x81 | 0x89 | 0x91 => "a load that extends the sign",
        0xbc | 0xbf | 0x34 | 0x37 | 0x3c | 0x3f | 0x94 | 0x97 | 0x9c | 0x9f if off != 0 => {
            "signed arithmetic"
        }
        0x06 | 0xd7 | 0xe5 => "a long jump, a plain byte swap or may_goto",
        _ => return None,
    })
}

#[test]
fn the_programs_need_nothing_newer_than_linux_5_10() {
    let object = Object::parse(OBJECT).unwrap();
    assert!(!object.functions.is_empty() && !object.maps.is_empty());
    for function in object.functions.values() {
        assert_eq!(function.instructions.iter().find_map(lack), None, "in {}", function.name);
    }
    for (name, map) in &object.maps {
        assert!(map.map_type() <= LAST_MAP_TYPE, "{name} is of a newer type");
    }
}
