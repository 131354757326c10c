//! Just enough of BTF to find offsets, enum values and tracepoint arguments, in modules too.

const MAGIC: u16 = 0xeb9f;
/// How deep anonymous members, qualifiers and pointers may nest.
const MAX_DEPTH: usize = 16;
/// How many members one search looks at. Anonymous ones that hold each other would multiply without end.
const MAX_MEMBERS: usize = 1 << 14;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const FUNCTION_PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const DATA_SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// For a struct: whether its members' offsets also hold the widths of bit fields.
    flagged: bool,
    /// The type that it refers to, or its size.
    target: u32,
    items: &'a [u8],
}

#[derive(Default)]
pub struct Btf<'a> {
    /// From id 1 on.
    types: Vec<Type<'a>>,
    /// The kernel's, then a module's, whose offsets run on from there.
    strings: Vec<&'a [u8]>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    /// Adds the kernel's types or, after those, one module's. `None` if they are malformed.
    pub fn with(mut self, file: &'a [u8]) -> Option<Self> {
        if u16::from_ne_bytes(*file.first_chunk()?) != MAGIC {
            return None;
        }
        let body = file.get(word(file, 1)? as usize..)?;
        let section = |at| body.get(word(file, at)? as usize..)?.get(..word(file, at + 1)? as usize);
        self.strings.push(section(4)?);
        let mut rest = section(2)?;
        while !rest.is_empty() {
            let (name, info, target) = (word(rest, 0)?, word(rest, 1)?, word(rest, 2)?);
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            let length = match kind {
                INT | VARIABLE | DECLARATION_TAG => 4,
                ARRAY => 12,
                STRUCT | UNION | DATA_SECTION | ENUM64 => count * 12,
                ENUM | FUNCTION_PROTOTYPE => count * 8,
                ..=ENUM64 => 0,
                _ => return None,
            };
            let items;
            (items, rest) = rest[12..].split_at_checked(length)?;
            self.types.push(Type { name, kind, flagged: info >> 31 == 1, target, items });
        }
        Some(self)
    }

    fn text_from(&self, offset: u32) -> &'a [u8] {
        let mut offset = offset as usize;
        for section in &self.strings {
            match offset.checked_sub(section.len()) {
                Some(further) => offset = further,
                None => return &section[offset..],
            }
        }
        &[]
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        self.text_from(offset).strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = Type<'a>> {
        self.types.iter().filter(move |it| it.kind == kind && self.is_named(it.name, name)).copied()
    }

    fn id(&self, kind: u32, name: &str) -> Option<u32> {
        let place = self.types.iter().position(|it| it.kind == kind && self.is_named(it.name, name))?;
        u32::try_from(place + 1).ok()
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.id(FUNCTION, name)
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        self.id(STRUCT, name)
    }

    /// The type behind any typedefs, qualifiers and pointers.
    fn underlying(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = *self.types.get(id.checked_sub(1)? as usize)?;
            if !matches!(found.kind, POINTER | TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG) {
                return Some(found);
            }
            id = found.target;
        }
        None
    }

    /// A member's offset in bits and its type, also from within anonymous structs and unions.
    fn member(&self, owner: Type<'a>, name: &str, depth: usize, budget: &mut usize) -> Option<(u32, u32)> {
        if depth > MAX_DEPTH || !matches!(owner.kind, STRUCT | UNION) {
            return None;
        }
        owner.items.chunks_exact(12).take(*budget).find_map(|member| {
            *budget = budget.checked_sub(1)?;
            let (label, id) = (word(member, 0)?, word(member, 1)?);
            let bits = word(member, 2)? & if owner.flagged { 0xff_ffff } else { u32::MAX };
            if !self.is_named(label, "") {
                return self.is_named(label, name).then_some((bits, id));
            }
            let (inner, id) = self.member(self.underlying(id)?, name, depth + 1, budget)?;
            Some((bits.checked_add(inner)?, id))
        })
    }

    /// The offset in bits of a path such as `net.ns.inum`, which begins with a struct's name.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        let mut budget = MAX_MEMBERS;
        self.named(STRUCT, name).find_map(|start| {
            let (mut owner, mut total) = (Some(start), 0_u32);
            for name in members.split('.') {
                let (bits, id) = self.member(owner?, name, 0, &mut budget)?;
                total = total.checked_add(bits)?;
                owner = self.underlying(id);
            }
            Some(total)
        })
    }

    /// The same in bytes.
    pub fn offset(&self, path: &str) -> Option<u32> {
        self.bit_offset(path).map(|bits| bits / 8)
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        self.named(STRUCT, name).next().map(|found| found.target)
    }

    /// The values of an enum, with their names; none if the kernel lacks it.
    pub fn enumerators(&self, name: &str) -> Vec<(u32, String)> {
        let items = self.named(ENUM, name).next().map_or(&[][..], |found| found.items);
        let enumerator = |item: &[u8]| {
            let name = self.text_from(word(item, 0)?).split(|&byte| byte == 0).next()?;
            Some((word(item, 1)?, String::from_utf8_lossy(name).into_owned()))
        };
        items.chunks_exact(8).filter_map(enumerator).collect()
    }

    /// The position of a tracepoint's argument that is of this type, or points to it.
    pub fn argument(&self, tracepoint: &str, type_name: &str) -> Option<u32> {
        let typedef = format!("btf_trace_{tracepoint}");
        let prototype = self.underlying(self.named(TYPEDEF, &typedef).next()?.target)?;
        // The first parameter is the tracer's own, and programs do not get it.
        let position = prototype.items.chunks_exact(8).skip(1).position(|parameter| {
            let found = word(parameter, 1).and_then(|id| self.underlying(id));
            found.is_some_and(|found| self.is_named(found.name, type_name))
        })?;
        u32::try_from(position).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = types.len() as u32 * 4;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, strings.len() as u32];
        header
            .iter()
            .chain(types)
            .flat_map(|word| word.to_ne_bytes())
            .chain(strings.iter().copied())
            .collect()
    }

    /// `struct outer { union { int leaf; } /* at bit 64 */; }`
    fn kernel() -> Vec<u8> {
        let int = [0, INT << 24, 4, 32];
        let union = [0, UNION << 24 | 1, 4, 7, 1, 0];
        let outer = [1, STRUCT << 24 | 1, 12, 0, 2, 64];
        file(&[&int[..], &union, &outer].concat(), b"\0outer\0leaf\0")
    }

    #[test]
    fn a_module_builds_on_the_kernels_types_and_strings() {
        let (kernel, module) = (kernel(), file(&[12, STRUCT << 24 | 1, 16, 1, 3, 32], b"extra\0"));
        let btf = Btf::default().with(&kernel).unwrap().with(&module).unwrap();
        assert_eq!(btf.bit_offset("outer.leaf"), Some(64));
        assert_eq!(btf.bit_offset("extra.outer.leaf"), Some(96));
        assert_eq!(btf.bit_offset("extra.leaf"), None);
        assert_eq!(btf.size("extra"), Some(16));
    }

    #[test]
    fn a_cut_file_is_refused() {
        let whole = kernel();
        assert!((0..whole.len()).all(|length| Btf::default().with(&whole[..length]).is_none()));
    }

    #[test]
    fn a_struct_that_holds_itself_ends_the_search() {
        for times in [1, 8] {
            let types = [vec![1, STRUCT << 24 | times, 4], [0, 1, 0].repeat(times as usize)].concat();
            let looped = file(&types, b"\0outer\0");
            assert_eq!(Btf::default().with(&looped).unwrap().bit_offset("outer.leaf"), None);
        }
    }
}
