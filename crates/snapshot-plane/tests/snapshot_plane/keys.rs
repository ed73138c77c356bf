//! API keys.

use taskplane_snapshot_plane::{ApiKey, Denial, Grant};
use tokio::time::sleep;

use crate::rig::*;

fn holding(generation: u64, keys: &[&ApiKey]) -> Row {
    Row::Granted(generation, keys.iter().copied().fold(Grant::new(), Grant::with_key))
}

#[tokio::test(start_paused = true)]
async fn a_key_names_its_principal_whatever_that_is_called() {
    for name in ["a", "dots.and spaces/π", &"x".repeat(128)] {
        let key = ApiKey::generate(&who(name));
        let manager = Source::with(&[(name, holding(1, &[&key]))]).start(all(&[])).await;
        assert_eq!(manager.admission().authenticate(key.expose()), Ok(who(name)));
        assert!(key.expose().bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)));
    }
}

#[tokio::test(start_paused = true)]
async fn withdrawing_one_key_leaves_the_others() {
    let (old, new) = (ApiKey::generate(&who("a")), ApiKey::generate(&who("a")));
    let source = Source::with(&[("a", holding(1, &[&old, &new]))]);
    let admission = source.start(all(&[])).await.admission();
    assert!(admission.authenticate(old.expose()).is_ok());
    let grant = Grant::new().with_key(&old).with_key(&new).without_key(old.id());
    source.push("a", Row::Granted(2, grant)).await;
    assert_eq!(admission.authenticate(old.expose()), Err(Denial::BadKey));
    assert_eq!(admission.authenticate(new.expose()), Ok(who("a")));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_gets_the_same_answer_whatever_the_principals_standing() {
    let rows = [("live", Row::Live(1)), ("revoked", Row::Revoked(1)), ("failing", Row::Live(1))];
    let source = Source::with(&rows);
    source.fault(fetch("failing"), Fault::Hang);
    let admission = source.start(all(&[])).await.admission();
    let answers = || {
        ["live", "revoked", "failing", "stranger"]
            .map(|name| admission.authenticate(ApiKey::generate(&who(name)).expose()).unwrap_err())
    };
    assert_eq!(answers(), [Denial::NotLoaded; 4]);
    sleep(FETCH_TIMEOUT).await;
    assert_eq!(answers(), [Denial::BadKey; 4]);
    source.script().outage = Some(Fault::Fail);
    sleep(VALIDITY).await;
    assert_eq!(answers(), [Denial::BadKey; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_right_key_stops_working_on_expiry_and_on_revocation() {
    let key = ApiKey::generate(&who("a"));
    let source = Source::with(&[("a", holding(1, &[&key]))]);
    let admission = source.start(all(&[])).await.admission();
    source.script().outage = Some(Fault::Fail);
    sleep(VALIDITY).await;
    assert_eq!(admission.authenticate(key.expose()), Err(Denial::Expired));
    source.push("a", Row::Revoked(2)).await;
    assert_eq!(admission.authenticate(key.expose()), Err(Denial::BadKey));
}

#[tokio::test(start_paused = true)]
async fn malformed_and_altered_keys_are_refused() {
    let key = ApiKey::generate(&who("a"));
    let source = Source::with(&[("a", holding(1, &[&key])), ("b", holding(1, &[&key]))]);
    let admission = source.start(all(&[])).await.admission();
    let text = key.expose();
    let (as_b, longer) = (text.replacen(".YQ.", ".Yg.", 1), format!("{text}A"));
    let others = ["tp1.π.x.y", "tp1._w.x.y", &as_b, &longer, &key.hash().sha256_hex()];
    for bad in (0..text.len()).map(|end| &text[..end]).chain(others) {
        assert_eq!(admission.authenticate(bad), Err(Denial::BadKey), "{bad}");
    }
}

#[test]
fn neither_a_grant_nor_debug_output_holds_the_secret() {
    let key = ApiKey::generate(&who("a"));
    let secret = key.expose().rsplit('.').next().unwrap();
    let shown = format!("{key:?} {:?}", Grant::new().with_key(&key));
    assert!(shown.contains(key.id()) && !shown.contains(secret));
}
