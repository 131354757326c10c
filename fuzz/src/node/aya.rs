//! What tracer-host takes from aya, on a kernel with no program loaded. The target goes by that crate's name.

pub mod programs {
    use std::io;

    pub enum TcAttachType {
        Ingress,
        Egress,
    }

    #[derive(Debug)]
    pub struct SyscallError {
        pub call: &'static str,
        pub io_error: io::Error,
    }

    #[derive(Debug, thiserror::Error)]
    #[error("{self:?}")]
    pub enum ProgramError {
        SyscallError(SyscallError),
        Other,
    }

    pub enum ProgramInfo {}

    impl ProgramInfo {
        pub fn id(&self) -> u32 {
            match *self {}
        }

        pub fn name(&self) -> &[u8] {
            match *self {}
        }
    }

    pub struct SchedClassifier;

    impl SchedClassifier {
        pub fn query_tcx(_: &str, _: TcAttachType) -> Result<(u64, Vec<ProgramInfo>), ProgramError> {
            Ok((0, Vec::new()))
        }
    }

    pub fn loaded_programs() -> impl Iterator<Item = Option<ProgramInfo>> {
        std::iter::empty()
    }
}
