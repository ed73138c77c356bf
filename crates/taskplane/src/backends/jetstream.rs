//! The JetStream back ends.

#[derive(Debug, Default)]
pub(crate) struct Placement;
impl Placement {
    pub(crate) fn check_unused(&self) -> Result<(), crate::Error> {
        Ok(())
    }
}
