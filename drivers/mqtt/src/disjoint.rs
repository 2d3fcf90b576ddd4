//! Subscribing on a broker without subscription identifiers. There, a second copy of a message
//! looks like a second message, so no two subscriptions may ever share a name.

use tidewire_core::{
    Error, ErrorKind, Filter,
    driver::Interest,
    name::{FilterIndex, Token},
};

/// Filters that together match all of `interest`, chosen from it and from the `live` ones, and of
/// which none overlaps another or a live one. A filter may come more than once.
pub(crate) fn cover<'a>(
    live: impl Iterator<Item = &'a Filter>,
    interest: &'a Interest,
) -> Result<Vec<Filter>, Error> {
    let mut taken = FilterIndex::default();
    live.for_each(|filter| taken.insert(filter, filter));

    let mut broadest_first: Vec<_> = interest.iter().collect();
    broadest_first.sort_by_cached_key(|filter| {
        let literals = filter.tokens().filter(|token| matches!(token, Token::Literal(_))).count();
        (filter.tokens().last() != Some(Token::Rest), filter.tokens().count(), literals)
    });
    let choose = |filter: &'a Filter| {
        let mut overlapping = None;
        taken.for_each_overlap(filter, |other| overlapping = Some(*other));
        match overlapping {
            None => {
                taken.insert(filter, filter);
                Ok(filter.clone())
            }
            Some(other) if contains(other, filter) => Ok(other.clone()),
            Some(other) => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "cannot listen to `{filter}` beside `{other}`: the broker has no subscription identifiers, \
                     so messages that match both could arrive twice; use a consumer for each, \
                     or start with a listener whose pattern contains both"
                ),
            )),
        }
    };
    broadest_first.into_iter().map(choose).collect()
}

/// Whether `outer` matches every name that `inner` does.
fn contains(outer: &Filter, inner: &Filter) -> bool {
    let mut inner = inner.tokens();
    for token in outer.tokens() {
        match (token, inner.next()) {
            (Token::Rest, _) => return true,
            (Token::One, Some(Token::One | Token::Literal(_))) => {}
            (literal, Some(same)) if literal == same => {}
            _ => return false,
        }
    }
    inner.next().is_none()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};
    use tidewire_core::Name;

    use super::*;

    fn cover_of(live: &[&str], interest: &[&str]) -> Result<Vec<String>, Error> {
        let parse = |all: &[&str]| all.iter().map(|one| one.parse().unwrap()).collect::<Vec<_>>();
        let chosen = BTreeSet::from_iter(cover(parse(live).iter(), &parse(interest))?);
        Ok(chosen.iter().map(Filter::to_string).collect())
    }

    #[test]
    fn a_filter_inside_another_needs_no_subscription() {
        assert_eq!(cover_of(&[], &["a.b.c", "a.*.c", "a.b.*", "z", "a.#"]).unwrap(), ["a.#", "z"]);
        assert_eq!(cover_of(&["a.#", "z"], &["a.b"]).unwrap(), ["a.#"]);
    }

    #[test]
    fn a_partial_overlap_or_a_wider_newcomer_is_refused_by_name() {
        for refused in [cover_of(&[], &["a.*.c", "a.b.*"]), cover_of(&["a.*.c"], &["a.#"])] {
            let error = refused.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains("beside `a.*.c`"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_wanted_name_matches_exactly_one_filter_of_a_cover(
            interest in prop::collection::vec(r"([ab*]\.){0,2}[ab*#]", 1..5),
            names in prop::collection::vec(r"([abc]\.){0,3}[abc]", 40),
        ) {
            let interest: Vec<Filter> = interest.iter().map(|one| one.parse().unwrap()).collect();
            let Ok(chosen) = cover([].iter(), &interest) else { return Err(TestCaseError::reject("refused")) };
            let chosen = BTreeSet::from_iter(chosen);
            for name in names.iter().map(|name| Name::parse(name).unwrap()) {
                let wanted = interest.iter().any(|filter| filter.matches(&name));
                let copies = chosen.iter().filter(|filter| filter.matches(&name)).count();
                prop_assert_eq!(copies, usize::from(wanted));
            }
        }
    }
}
