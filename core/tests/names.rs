//! The grammar, the matcher and overlap removal.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tidewire_core::{
    ErrorKind, Filter, Name,
    driver::{Prefix, Subscriptions},
    name::{FilterIndex, QueueName},
};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(128)
    }
}

/// Every name of up to four tokens from `a`, `b` and `c`: enough to tell any two of `filter()` apart.
fn all_names() -> Vec<Name> {
    let longer = |names: &Vec<String>| {
        Some(
            names
                .iter()
                .flat_map(|name| ["a", "b", "c"].map(|token| format!("{name}.{token}")))
                .collect(),
        )
    };
    let by_length = std::iter::successors(Some(["a", "b", "c"].map(String::from).to_vec()), longer);
    by_length.take(4).flatten().map(|name| name.parse().expect("a valid name")).collect()
}

fn filter() -> impl Strategy<Value = Filter> {
    (vec(prop::sample::select(&["a", "b", "*"][..]), 0..4), any::<bool>()).prop_map(
        |(mut tokens, open)| {
            tokens.extend((open || tokens.is_empty()).then_some("#"));
            tokens.join(".").parse().expect("a valid pattern")
        },
    )
}

fn naive(filter: &Filter, name: &Name) -> bool {
    fn go(pattern: &[&str], name: &[&str]) -> bool {
        match (pattern, name) {
            ([], []) | (["#"], _) => true,
            ([first, pattern @ ..], [token, name @ ..]) => {
                (*first == "*" || first == token) && go(pattern, name)
            }
            _ => false,
        }
    }
    go(&Vec::from_iter(filter.as_str().split('.')), &Vec::from_iter(name.as_str().split('.')))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_and_the_matcher_agree_with_a_naive_one(filters in vec(filter(), 0..12), removed in 0..6usize) {
        let mut index = FilterIndex::default();
        filters.iter().enumerate().for_each(|(position, filter)| index.insert(filter, position));
        for (position, filter) in filters.iter().enumerate().take(removed) {
            prop_assert_eq!(index.remove(filter, |value| *value == position), Some(position));
        }
        prop_assert_eq!(index.is_empty(), removed >= filters.len());
        for name in all_names() {
            let mut found = Vec::new();
            index.for_each_match(&name, |position| found.push(*position));
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter((removed..filters.len()).filter(|at| naive(&filters[*at], &name))));
            prop_assert!(filters.iter().all(|filter| filter.matches(&name) == naive(filter, &name)));
        }
    }

    #[test]
    fn patterns_overlap_exactly_when_they_share_a_name(first in filter(), second in filter()) {
        let (mut index, mut visits) = (FilterIndex::default(), 0);
        index.insert(&first, ());
        index.for_each_overlap(&second, |()| visits += 1);
        prop_assert_eq!(visits == 1, all_names().iter().any(|name| naive(&first, name) && naive(&second, name)));
        prop_assert!(visits <= 1);
    }

    #[test]
    fn a_name_that_stays_wanted_keeps_its_owner(steps in vec(vec(filter(), 0..5), 1..6)) {
        let (mut subscriptions, mut at_broker, names) = (Subscriptions::default(), BTreeSet::new(), all_names());
        let mut before: Vec<Filter> = Vec::new();
        for added in steps {
            let interest: Vec<_> = before.iter().skip(before.len() / 2).chain(&added).cloned().collect();
            let owners: Vec<_> = names.iter().map(|name| subscriptions.owner(name).map(|(id, _)| id)).collect();
            let changes = subscriptions.update(&interest);
            prop_assert!(changes.subscribe.into_iter().all(|change| at_broker.insert(change)));
            prop_assert!(changes.unsubscribe.iter().all(|change| at_broker.remove(change)));
            for (name, owner_before) in names.iter().zip(owners) {
                let copies: Vec<_> = at_broker.iter().filter(|(_, filter)| naive(filter, name)).map(|(id, _)| *id).collect();
                let owner = subscriptions.owner(name).map(|(id, _)| id);
                prop_assert_eq!(owner, copies.first().copied());
                prop_assert!(owner.is_some() || !interest.iter().any(|filter| naive(filter, name)));
                if interest.iter().any(|filter| before.contains(filter) && naive(filter, name)) {
                    prop_assert_eq!(owner, owner_before);
                }
            }
            before = interest;
        }
        prop_assert_eq!(subscriptions.update(&[]).unsubscribe.len(), at_broker.len());
    }
}

#[test]
fn a_bad_name_is_refused_with_the_rule_that_it_breaks() {
    let long = "a".repeat(191);
    let cases = [
        ("", "empty"),
        ("a..b", "empty token"),
        (".a", "empty token"),
        ("a.", "empty token"),
        ("a b", "only A-Z"),
        ("a\r\nPUB x", "only A-Z"),
        ("é", "only A-Z"),
        ("a.*", "patterns only"),
        (&long, "190 bytes"),
    ];
    for (name, rule) in cases {
        let error = Name::parse(name).expect_err(name);
        assert_eq!(error.kind(), ErrorKind::InvalidName);
        assert!(error.to_string().contains(rule) && !error.to_string().contains('\n'), "{error}");
    }
    assert_eq!(Name::parse(&long[1..]).expect("the longest name"), &long[1..]);
}

#[test]
fn wildcards_are_whole_tokens_and_only_the_last_is_open() {
    for pattern in ["a*", "*a", "a.#.b", "a#", "##", "a.>", "a.+"] {
        assert!(Filter::parse(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn a_queue_name_is_one_short_token() {
    assert!(QueueName::parse(&"q".repeat(48)).is_ok());
    assert!(QueueName::parse(&"q".repeat(49)).is_err() && QueueName::parse("a.b").is_err());
}

#[test]
fn a_prefix_ends_at_a_token_boundary() {
    let prefix: Prefix = "shop".parse().expect("a valid prefix");
    assert_eq!("shop.".parse::<Prefix>().ok().as_ref(), Some(&prefix));
    assert_eq!(prefix.apply("orders"), "shop.orders");
    assert_eq!(
        (prefix.strip("shop.orders"), prefix.strip("shopping.orders")),
        (Some("orders"), None)
    );
    assert!("p".repeat(65).parse::<Prefix>().is_err() && "a.*".parse::<Prefix>().is_err());
}
