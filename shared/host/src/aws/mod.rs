//! All that is particular to AWS. Another cloud gets a folder beside this one, and a branch where each part is chosen:
//! the loop in `platform`, the queue in `settings`, and the secret store in `secrets`.

mod emf;
pub(crate) mod lambda;
pub(crate) mod secrets;
pub(crate) mod sqs;
