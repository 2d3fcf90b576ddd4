use parking_lot::Mutex;

use super::*;

const LIMIT: usize = 100;

/// Records each call's positions, and answers as `outcome(call, position)` says.
struct Recorder<F> {
    calls: Mutex<Vec<Vec<usize>>>,
    outcome: F,
}

type Mention = Option<Result<(), Fault>>;

impl<F: Fn(usize, usize) -> Mention + Sync> Destination for Recorder<F> {
    fn max_size(&self) -> usize {
        LIMIT
    }

    fn action(&self) -> String {
        "cannot record".into()
    }

    async fn call(&self, entries: &[(usize, Entry)], _: Instant) -> Result<Answer, Fault> {
        let mut calls = self.calls.lock();
        let mention =
            |(at, _): &(usize, _)| Some((at.to_string(), (self.outcome)(calls.len(), *at)?));
        let answer = Answer(entries.iter().filter_map(mention).collect());
        calls.push(entries.iter().map(|(position, _)| *position).collect());
        Ok(answer)
    }
}

fn sized(size: usize) -> Entry {
    Entry { body: "x".repeat(size), ..Entry::default() }
}

fn grouped(group: usize) -> Entry {
    Entry { fifo: Some(Fifo { group: group.to_string(), deduplication: "d".into() }), ..sized(1) }
}

async fn run(
    entries: impl IntoIterator<Item = Entry>,
    outcome: impl Fn(usize, usize) -> Mention + Sync,
) -> (Vec<Vec<usize>>, Failures<ErrorKind>) {
    let recorder = Recorder { calls: Mutex::default(), outcome };
    let failures =
        store(&recorder, entries.into_iter().enumerate().collect(), Instant::now()).await;
    (recorder.calls.into_inner(), failures.iter().map(|(at, error)| (*at, error.kind())).collect())
}

fn accept(_: usize, _: usize) -> Mention {
    Some(Ok(()))
}

#[tokio::test]
async fn calls_are_split_by_count_and_by_bytes() {
    let (calls, _) = run(vec![sized(1); 25], accept).await;
    assert_eq!(calls.iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 5]);
    let (calls, failures) = run([60, 40, 1, LIMIT].map(sized), accept).await;
    assert_eq!((calls, failures), (vec![vec![0, 1], vec![2], vec![3]], vec![]));
}

#[tokio::test]
async fn an_entry_that_its_attributes_push_over_the_limit_fails_alone() {
    let over = Entry { attributes: vec![("name", "a".into())], ..sized(LIMIT - 10) };
    let outcome = run([sized(1), over, sized(1)], accept).await;
    assert_eq!(outcome, (vec![vec![0, 2]], vec![(1, ErrorKind::TooLarge)]));
}

#[tokio::test]
async fn each_entry_has_its_own_result_and_silence_is_no_success() {
    let outcome = |_, position| match position {
        1 => Some(Err(Fault::Rejected("no".into()))),
        2 => None,
        _ => Some(Ok(())),
    };
    let (_, failures) = run(vec![sized(1); 4], outcome).await;
    assert_eq!(failures, [(1, ErrorKind::Rejected), (2, ErrorKind::OutcomeUnknown)]);
}

#[test]
fn a_group_stays_in_one_lane_and_calls_stay_nearly_full() {
    for group_len in 1..=50 {
        let entries: Vec<_> = (0..200).map(|at| (at, grouped(at / group_len))).collect();
        let lanes = lanes(&entries);
        assert_eq!(lanes.concat(), entries);
        assert!(lanes.len() > 3 && lanes.iter().all(|lane| lane[0].0 % group_len == 0));
        let calls: usize = lanes.iter().map(|lane| lane.len().div_ceil(MAX_ENTRIES)).sum();
        assert!(calls <= 26, "{calls} calls for groups of {group_len}");
    }
}

#[tokio::test]
async fn a_retryable_failure_holds_back_the_later_calls_of_its_group_only() {
    let throttle =
        |_, at| Some(if at == 18 { Err(Fault::Throttled("slow".into())) } else { Ok(()) });
    let (calls, failures) = run((0..40).map(|at| grouped(at % 2)), throttle).await;
    let held = (18..40).step_by(2).map(|position| (position, ErrorKind::Unavailable));
    assert_eq!(failures, held.collect::<Vec<_>>());
    let sent: Vec<_> = (0..20).step_by(2).chain((1..40).step_by(2)).collect();
    assert_eq!(calls.concat(), sent);
}

#[tokio::test]
async fn a_fifo_call_in_doubt_is_repeated_and_stays_in_doubt_if_that_fails() {
    let second_time = |call, _| (call == 1).then_some(Ok(()));
    assert_eq!(run([grouped(0)], second_time).await, (vec![vec![0], vec![0]], vec![]));
    let then_down = |call, _| (call == 1).then(|| Err(Fault::Unreachable("refused".into())));
    assert_eq!(run([grouped(0)], then_down).await.1, [(0, ErrorKind::OutcomeUnknown)]);
}
