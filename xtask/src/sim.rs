//! `cargo xtask sim`: more seeds of the simulation than the tests run, or one with its trace.

use anyhow::{Context, Result, bail};
use xshell::Shell;

pub(crate) fn run(sh: &Shell, args: &[&str]) -> Result<()> {
    // Going through the test shares its build with `cargo xtask test`.
    let mut cargo = crate::cargo(sh)
        .args(["test", "--quiet", "--workspace", "--all-features", "--test", "sim"])
        .args(["--", "--exact", "the_invariants_hold_under_seeded_faults", "--nocapture"]);
    for option in args.chunks(2) {
        let (flag, variable, value) = match *option {
            [flag @ "--seed", value] => (flag, "TASKPLANE_SIM_SEED", value),
            [flag @ "--seeds", value] => (flag, "TASKPLANE_SIM_SEEDS", value),
            _ => bail!("expected `--seeds N` or `--seed S`, not `{}`", option.join(" ")),
        };
        value.parse::<u64>().with_context(|| format!("{flag} needs a number, not `{value}`"))?;
        cargo = cargo.env(variable, value);
    }
    Ok(cargo.quiet().run()?)
}
