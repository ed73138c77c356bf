//! How a command's outcome becomes a message and an exit status.

use std::process::ExitCode;

use crate::output::note;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const CONFLICT: u8 = 3;

/// An error with an exit status other than that of a plain failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Exit {
    /// The arguments are wrong in a way that their parser cannot see.
    #[error("{0}")]
    Usage(String),
    /// An idempotency key is held by another request.
    #[error("{0}")]
    Conflict(String),
}

pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    note!("error: {}", describe(&error));
    ExitCode::from(match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Exit::Usage(_)), _) | (_, Some(taskplane::Error::Invalid(_))) => USAGE,
        (Some(Exit::Conflict(_)), _) | (_, Some(taskplane::Error::Conflict { .. })) => CONFLICT,
        _ => FAILURE,
    })
}

/// Prints help, or what is wrong with the arguments, which quotes them.
pub(crate) fn report_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        // Help that nobody reads is no failure.
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    error.render().to_string().lines().for_each(|line| note!("{line}"));
    ExitCode::from(USAGE)
}

/// The error and its causes, but for those that it has already quoted.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| match text.contains(&cause) {
        true => text,
        false => format!("{text}: {cause}"),
    })
}
