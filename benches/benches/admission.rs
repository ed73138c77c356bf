//! The checks on the request path, going round 512 principals.

use std::hint::black_box;

use criterion::Criterion;
use taskplane_benches::admission::{PRINCIPALS, load, runtime, source};

fn main() {
    let runtime = runtime();
    let (source, principals) = runtime.block_on(source(PRINCIPALS));
    let admission = runtime.block_on(load(source)).admission();
    let name = "mail.send".parse().unwrap();
    let mut callers = principals.iter().cycle();
    let mut next = || black_box(callers.next().unwrap());

    let _inside = runtime.enter();
    let mut criterion = Criterion::default().configure_from_args();
    criterion.bench_function("admission/admit", |bencher| {
        bencher.iter(|| admission.admit(&next().0).unwrap());
    });
    criterion.bench_function("admission/admit_submit", |bencher| {
        bencher.iter(|| admission.admit_submit(&next().0, &name, 64).unwrap());
    });
    criterion.bench_function("admission/authenticate", |bencher| {
        bencher.iter(|| admission.authenticate(next().1.expose()).unwrap());
    });
    criterion.final_summary();
}
