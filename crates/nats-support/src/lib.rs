//! Connection and stream set-up shared by the JetStream back ends of taskplane.
