use taskplane_core::{Holder, Input, Json, NewTask, advance};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn start() -> Timestamp {
    "2030-01-01T00:00Z".parse().unwrap()
}

fn task(name: &str) -> TaskRecord {
    NewTask::new(name.parse().unwrap(), Json::encode(&0).unwrap()).submitted(start())
}

fn limit(running: Option<u32>, rate: Option<Rate>) -> Limit {
    Limit { tasks: vec!["*".to_owned()], running, rate, ..Limit::default() }
}

fn rules(limit: &Limit) -> KeyRules<'_> {
    KeyRules::new(KeyState::new(start()), "limit", Some(limit), start())
}

#[test]
fn no_window_holds_more_starts_than_the_burst_and_the_rate_allow() {
    for (starts, burst) in [(1, 1), (7, 3), (200, 1), (1_000, 50)] {
        let rate = Rate { starts, period: SECOND, burst };
        let (limit, mut rng) = (limit(None, Some(rate)), fastrand::Rng::with_seed(1));
        let (mut rules, mut times) = (rules(&limit), Vec::new());
        while times.len() < 300 {
            let task = task("a");
            if rules.admits(&task) {
                times.push(rules.take(&task));
                assert!((rules.now..=rules.now + RESERVE_AHEAD).contains(times.last().unwrap()));
            } else {
                rules.now += rate.interval() * rng.u32(..4 * burst) / 2;
            }
        }
        for (index, first) in times.iter().enumerate() {
            for (later, last) in (0_u32..).zip(&times[index..]) {
                assert!(*last >= *first + rate.interval() * later.saturating_sub(burst - 1));
            }
        }
    }
}

#[test]
fn a_start_that_is_tried_again_keeps_its_place_and_its_time() {
    let limit = limit(Some(1), Some(Rate { starts: 1, period: SECOND, burst: 1 }));
    let (mut rules, first) = (rules(&limit), task("a"));
    let time = rules.take(&first);
    assert!(rules.admits(&first) && !rules.admits(&task("a")));
    assert_eq!((rules.take(&first), rules.state.places.len()), (time, 1));
}

#[test]
fn a_place_whose_start_never_lands_is_freed_only_once_that_start_is_fenced() {
    let limit = limit(Some(1), None);
    let (mut rules, task) = (rules(&limit), task("a"));
    rules.take(&task);
    assert_eq!(rules.check(|_| Some(&task), SECOND), []);

    rules.now += 2 * SECOND;
    let dispatch = task.invocation().dispatch();
    assert_eq!(rules.check(|_| Some(&task), SECOND), [(task.id(), dispatch)]);
    assert!(!rules.is_idle());

    let woken = advance(&task, &Input::Wake { dispatch, due_at: rules.now }, rules.now).unwrap();
    rules.check(|_| Some(&woken), SECOND);
    assert!(rules.is_idle());
}

#[test]
fn the_fullest_state_fits_in_an_item() {
    let limit = limit(Some(MAX_RUNNING), None);
    let (mut rules, time) = (rules(&limit), start() + Duration::from_nanos(1));
    rules.state.places = vec![Place(TaskId::new(), 99, 99, time); MAX_RUNNING as usize];
    for number in 0..4_096 {
        let mut new =
            NewTask::new(format!("{number:0200}").parse().unwrap(), task("a").payload().clone());
        new.principal = "p".repeat(128).parse().unwrap();
        let task = new.submitted(time);
        if rules.can_call(&task) {
            rules.set_status(&task, Status::Woken(time));
        }
        if number < 128 {
            rules.add_waiter(&rules.lane_for(&task));
        }
    }
    assert!(rules.state.encode().len() <= Item::MAX_BYTES, "{}", rules.state.encode().len());
}

#[test]
fn a_state_keeps_its_stored_form_and_a_newer_one_is_refused() {
    let stored = concat!(
        r#"{"v":1,"limits":3,"checked_at":"2030-01-01T00:00:00Z","#,
        r#""places":[["01900000-0000-7000-8000-000000000001",1,0,"2030-01-01T00:00:00Z"]],"#,
        r#""pace":{"rate":{"starts":2,"period_ms":1000,"burst":1},"#,
        r#""paid_at":"2030-01-01T00:00:00.5Z"},"#,
        r#""called":[{"task":"01900000-0000-7000-8000-000000000002","name":"a","dispatch":0,"#,
        r#""status":{"woken":"2030-01-01T00:00:00Z"},"owner":7,"lost_turn":false}],"#,
        r#""lanes":[{"name":"a","priority":"normal","principal":"acme","waiting":4,"#,
        r#""counted_to":9,"is_stale":false}]}"#,
    );
    let decode = |text: &str| KeyState::decode(&Item::new("key", text.to_owned(), 1));
    assert_eq!(decode(stored).unwrap().encode(), stored.as_bytes());
    let newer = stored.replace(r#""v":1"#, r#""v":2"#);
    assert_eq!(decode(&newer).unwrap_err().kind(), ErrorKind::NewerFormat);
    assert_eq!(decode("{").unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn a_call_that_is_stuck_behind_a_flood_gives_its_room_to_offers_and_other_principals() {
    let limit = limit(Some(1), None);
    let mut other = NewTask::new("a".parse().unwrap(), Json::encode(&0).unwrap());
    other.principal = "other".parse().unwrap();
    let (mut rules, other) = (rules(&limit), other.submitted(start()));
    let lanes = [rules.lane_for(&task("a")), rules.lane_for(&other)];
    lanes.iter().for_each(|lane| rules.add_waiter(lane));
    rules.set_status(&task("a"), Status::Woken(start()));
    let room = |rules: &KeyRules<'_>| {
        (rules.admits(&task("a")), lanes.each_ref().map(|lane| rules.room_to_call(lane)))
    };
    assert_eq!(room(&rules), (false, [0, 0]));
    rules.now += CALL_LASTS;
    assert_eq!(room(&rules), (true, [0, 1]));
}

#[test]
fn a_task_that_has_lost_a_wider_turn_keeps_its_room_from_every_name() {
    let limit = limit(Some(1), None);
    let (mut rules, waiter) = (rules(&limit), task("a"));
    rules.set_status(&waiter, Status::Elsewhere);
    assert!(rules.admits(&task("b")));
    rules.set_status(&waiter, Status::Next);
    rules.call_next();
    rules.set_status(&waiter, Status::Elsewhere);
    assert!(!rules.admits(&task("b")) && rules.admits(&waiter));
}

#[test]
fn an_older_copy_of_a_record_drops_no_place_call_or_waiter() {
    let limit = limit(Some(2), None);
    let (mut rules, new) = (rules(&limit), task("a"));
    let step = |task: &TaskRecord, input| advance(task, &input, start()).unwrap();
    let older = step(&new, Input::Start { dispatch: 0, holder: Holder::new(1, 1, 1) });
    let newer = step(&older, Input::Release { attempt: 1, due_at: start() });
    rules.take(&newer);
    rules.set_status(&newer, Status::Next);

    rules.check(|_| Some(&older), SECOND);
    rules.uncall(&new);
    assert!(rules.state.places.len() == 1 && rules.is_called(new.id()));
    assert!(crate::flow::waiters::still_waits(&older, 1, "limit"));
}

#[test]
fn an_offer_from_before_a_hold_does_not_use_up_the_held_tasks_call() {
    let limit = limit(Some(1), None);
    let (mut rules, offered) = (rules(&limit), task("a"));
    let hold = Input::Hold { dispatch: 0, by: HeldBy::Limit { name: "limit".into() } };
    let held = advance(&offered, &hold, start()).unwrap();
    // The write that was to wake it is lost, and so is the start.
    rules.set_status(&offered, Status::Woken(start()));
    rules.take(&offered);

    rules.check(|_| Some(&held), SECOND);
    assert_eq!(rules.call_next(), [(held.id(), 0)]);
}

#[test]
fn a_key_that_only_waits_for_its_rate_is_seldom_checked() {
    let limit = limit(None, Some(Rate { starts: 1, period: 3_600 * SECOND, burst: 1 }));
    let (mut rules, first) = (rules(&limit), task("a"));
    rules.take(&first);
    rules.add_waiter(&rules.lane_for(&first));
    assert_eq!(rules.next_look(), start() + CHECK_OFTEN);
    rules.state.free(first.id(), 1);
    assert_eq!(rules.next_look(), start() + CHECK_SELDOM);
}

#[test]
fn a_few_paused_queues_do_not_fill_the_list_of_calls() {
    let limit = limit(Some(MAX_RUNNING), None);
    let mut rules = rules(&limit);
    for name in ["a", "b", "c", "d", "e"] {
        while rules.can_call(&task(name)) {
            rules.set_status(&task(name), Status::Woken(start()));
        }
    }
    assert!(rules.can_call(&task("f")));
}
