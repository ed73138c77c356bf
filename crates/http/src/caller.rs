//! Who is calling, by their API key.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use taskplane::admission::{Admission, Denial};
use taskplane::{Client, Principal};

use crate::Api;
use crate::problem::Problem;
use crate::request::header;

/// How often a stream or a wait looks at its key again.
const RECHECK: Duration = Duration::from_secs(1);

/// Anyone who may use the task routes.
pub(crate) struct Caller {
    /// Sees what the caller may see.
    pub(crate) client: Client,
    /// `None` without admission.
    credential: Option<Credential>,
}

struct Credential {
    admission: Admission,
    key: String,
    principal: Principal,
    operator: bool,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        let Some(admission) = api.runtime.admission().cloned() else {
            return Ok(Self { client: api.runtime.client().clone(), credential: None });
        };
        let key = bearer(parts)?.to_owned();
        let principal = admission.authenticate(&key)?;
        let operator = admission.admit(&principal)?.is_operator();
        let client = if operator {
            api.runtime.for_operator(principal.clone())
        } else {
            api.runtime.for_principal(principal.clone())
        };
        Ok(Self { client, credential: Some(Credential { admission, key, principal, operator }) })
    }
}

fn bearer(parts: &Parts) -> Result<&str, Problem> {
    match header(&parts.headers, "Authorization")?.and_then(|value| value.split_once(' ')) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Ok(key.trim_start()),
        _ => {
            let detail = "send an API key, as `Authorization: Bearer KEY`";
            Err(Problem::new(StatusCode::UNAUTHORIZED, "no_key", detail))
        }
    }
}

impl Caller {
    /// Returns once the caller's key is withdrawn, or it has stopped being an operator. The runtime
    /// itself ends what a revoked principal has open.
    pub(crate) async fn shut_out(self) -> Problem {
        let Some(credential) = self.credential else { return std::future::pending().await };
        loop {
            tokio::time::sleep(RECHECK).await;
            if let Some(denial) = credential.lapse() {
                return denial.into();
            }
        }
    }
}

impl Credential {
    fn lapse(&self) -> Option<Denial> {
        let key = self.admission.authenticate(&self.key);
        // An absence or an outage is nobody's decision, so it ends nothing.
        let admitted = self.admission.admit(&self.principal).ok()?;
        if key == Err(Denial::BadKey) {
            return Some(Denial::BadKey);
        }
        (self.operator && !admitted.is_operator()).then_some(Denial::NotPermitted)
    }
}

/// A caller who may see and change what all principals share.
pub(crate) struct Operator;

impl FromRequestParts<Arc<Api>> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        let caller = Caller::from_request_parts(parts, api).await?;
        if caller.credential.is_some_and(|credential| !credential.operator) {
            let detail = "this needs the key of an operator";
            return Err(Problem::new(StatusCode::FORBIDDEN, "not_permitted", detail));
        }
        Ok(Self)
    }
}
