use futures_util::FutureExt;
use proptest::prelude::*;
use taskplane_core::store::{ListTasks, Page};
use taskplane_core::{BackendError, ErrorKind, TaskId, TaskStore};
use taskplane_task_store::InMemoryTaskStore;

use crate::steps::*;

/// A store of so many tasks, and their ids from the newest on.
fn filled(count: usize) -> (InMemoryTaskStore, Vec<TaskId>) {
    let store = InMemoryTaskStore::new();
    let ids = store.put_many(count, waiting).now_or_never().unwrap();
    (store, ids.into_iter().rev().collect())
}

fn list(store: &InMemoryTaskStore, size: u32, token: Option<String>) -> Result<Page, BackendError> {
    let mut request = ListTasks::default().with_page_size(size);
    request.page_token = token;
    store.list(&request).now_or_never().unwrap()
}

proptest! {
    #[test]
    fn each_token_leads_to_the_next_page(count in 0..20usize, size in 1..8u32) {
        let (store, ids) = filled(count);
        let pages = std::iter::successors(Some(list(&store, size, None).unwrap()), |page| {
            page.next_page_token.clone().map(|token| list(&store, size, Some(token)).unwrap())
        });
        let listed = pages.take(count + 2).flat_map(|page| page.tasks).map(|task| task.id());
        prop_assert_eq!(listed.collect::<Vec<_>>(), ids);
    }

    #[test]
    fn any_other_text_is_refused_or_names_a_position_of_the_store(
        noise: String,
        position in r"[-+.]?[0-9]{0,2}|[0-9]{19,21}",
    ) {
        let (store, ids) = filled(5);
        prop_assert!(list(&store, 9, Some(noise)).is_err());
        let token = list(&store, 1, None).unwrap().next_page_token.unwrap();
        let (own, _) = token.rsplit_once('.').unwrap();
        match list(&store, 9, Some(format!("{own}.{position}"))) {
            Ok(page) => {
                let listed: Vec<_> = page.tasks.iter().map(|task| task.id()).collect();
                prop_assert!(ids.ends_with(&listed));
            }
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidRequest),
        }
    }
}
