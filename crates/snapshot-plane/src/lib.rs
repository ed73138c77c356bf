//! Admission from local memory, kept fresh from a source of per-principal snapshots.
