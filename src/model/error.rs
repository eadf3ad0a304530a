//! The errors that reach users. Each message is one line: the cause, then the remedy.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Bad usage or a bad file: exit status 2.
    #[error("{0}")]
    Input(String),
    /// The device or the operating system refused: exit status 3.
    #[error("{0}")]
    System(String),
    /// This target cannot do that, or does not hold that state. Debugging goes on.
    #[error("{0}")]
    Refused(String),
    /// The GPU was reset or the process has gone. Debugging ends.
    #[error("{0}")]
    Gone(String),
}
