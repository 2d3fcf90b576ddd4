//! From patterns to Redis's channels and globs, and from their copies back to one message.
//!
//! A glob's `*` crosses dots, so a glob is wider than its pattern, and several patterns may share
//! one. Redis sends a copy for each channel and glob that matches. The one that is kept came by the
//! [`Route`] that the name's oldest pattern has for it.

use bytes::BytesMut;
use foldhash::HashMap;
use tidewire_core::{
    Filter, Name,
    driver::{Interest, Prefix, SubscriptionId, Subscriptions},
};

use crate::{resp, wire};

/// A channel, or with a `*` in it a glob. Names hold none of a glob's special characters.
type Route = String;

fn is_glob(route: &str) -> bool {
    route.contains('*')
}

/// The routes of one pattern.
#[derive(Debug)]
struct Plan {
    main: Route,
    /// `a.#` also matches `a`, which its glob `a.*` does not: that route, and its number of tokens.
    stem: Option<(Route, usize)>,
}

impl Plan {
    fn new(prefix: &Prefix, filter: &Filter) -> Self {
        let route = |pattern: &str| prefix.apply(pattern).replace('#', "*");
        match filter.as_str().strip_suffix(".#") {
            Some(stem) if stem.ends_with('*') => Self { main: route(stem), stem: None },
            stem => Self {
                main: route(filter.as_str()),
                stem: stem.map(|stem| (route(stem), stem.split('.').count())),
            },
        }
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.stem.iter().map(|(route, _)| route).chain([&self.main])
    }

    fn route_of(&self, name: &Name) -> &Route {
        match &self.stem {
            Some((route, tokens)) if name.as_str().split('.').count() == *tokens => route,
            _ => &self.main,
        }
    }
}

/// What one connection is subscribed to.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    prefix: Prefix,
    subscriptions: Subscriptions,
    plans: HashMap<SubscriptionId, Plan>,
    /// How many patterns need each route.
    users: HashMap<Route, usize>,
    /// The last channel that was kept, with its name and route. Messages tend to come in runs.
    recent: Option<(Vec<u8>, Name, Route)>,
}

impl Routes {
    pub(crate) fn new(prefix: Prefix) -> Self {
        Self { prefix, ..Self::default() }
    }

    /// Moves to `interest`, and appends the commands that tell the server.
    pub(crate) fn update(&mut self, interest: &Interest, out: &mut BytesMut) {
        self.recent = None;
        let changes = self.subscriptions.update(interest);
        for (id, filter) in changes.subscribe {
            let plan = Plan::new(&self.prefix, &filter);
            for route in plan.routes() {
                let users = self.users.entry(route.clone()).or_default();
                *users += 1;
                if *users == 1 {
                    let verb = if is_glob(route) { "PSUBSCRIBE" } else { "SUBSCRIBE" };
                    resp::command(out, &[verb.as_bytes(), route.as_bytes()]);
                }
            }
            self.plans.insert(id, plan);
        }
        for plan in changes.unsubscribe.iter().filter_map(|(id, _)| self.plans.remove(id)) {
            for route in plan.routes() {
                if let Some(users @ 2..) = self.users.get_mut(route) {
                    *users -= 1;
                    continue;
                }
                self.users.remove(route);
                let verb = if is_glob(route) { "PUNSUBSCRIBE" } else { "UNSUBSCRIBE" };
                resp::command(out, &[verb.as_bytes(), route.as_bytes()]);
            }
        }
    }

    /// The name of what arrived on `channel` by `route`, if this is the copy to keep.
    pub(crate) fn keep(&mut self, route: &[u8], channel: &[u8]) -> Option<Name> {
        if let Some((known, name, kept)) = &self.recent
            && channel == known
        {
            return (kept.as_bytes() == route).then(|| name.clone());
        }
        let name = wire::name(&self.prefix, channel)?;
        let (owner, _) = self.subscriptions.owner(&name)?;
        let kept = self.plans.get(&owner)?.route_of(&name);
        let buffers = self.recent.take().map(|(known, _, route)| (known, route));
        let (mut known, mut recent) = buffers.unwrap_or_default();
        channel.clone_into(&mut known);
        recent.clone_from(kept);
        self.recent = Some((known, name.clone(), recent));
        (kept.as_bytes() == route).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use bytes::Buf;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::resp::Scan;

    /// Updates `routes`, and applies its commands to what the server holds.
    fn update(routes: &mut Routes, server: &mut BTreeSet<String>, patterns: &[impl AsRef<str>]) {
        let interest: Vec<_> =
            patterns.iter().map(|pattern| Filter::parse(pattern.as_ref()).unwrap()).collect();
        let mut out = BytesMut::new();
        routes.update(&interest, &mut out);
        while let Scan::Whole(frame) = resp::scan(&out).unwrap() {
            let [verb, route, ..] = frame.read(&out).map(|item| str::from_utf8(item).unwrap());
            assert_eq!(verb.starts_with('P'), route.contains('*'));
            assert!(if verb.contains("UN") {
                server.remove(route)
            } else {
                server.insert(route.into())
            });
            out.advance(frame.len);
        }
    }

    fn glob_matches(glob: &str, channel: &str) -> bool {
        let Some((start, glob)) = glob.split_once('*') else { return glob == channel };
        let Some(rest) = channel.strip_prefix(start) else { return false };
        (0..=rest.len()).any(|skipped| glob_matches(glob, &rest[skipped..]))
    }

    #[test]
    fn a_pattern_takes_the_narrowest_routes() {
        for (pattern, expected) in [
            ("a.b", &["p.a.b"][..]),
            ("a.*", &["p.a.*"]),
            ("a.#", &["p.a", "p.a.*"]),
            ("a.*.#", &["p.a.*"]),
            ("*.b.#", &["p.*.b", "p.*.b.*"]),
            ("#", &["p.*"]),
        ] {
            let mut server = BTreeSet::new();
            update(&mut Routes::new("p".parse().unwrap()), &mut server, &[pattern]);
            assert_eq!(Vec::from_iter(server), expected, "{pattern}");
        }
    }

    #[test]
    fn a_channel_outside_the_grammar_is_not_ours() {
        let mut routes = Routes::default();
        update(&mut routes, &mut BTreeSet::new(), &["#"]);
        for channel in [&b"__keyspace@0__:a"[..], b"a..b", b"a b", b"\xff", b""] {
            assert_eq!(routes.keep(b"*", channel), None);
        }
        assert!(routes.keep(b"*", b"a.b").is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn one_copy_of_each_wanted_name_is_kept_as_the_interest_changes(
            interests in vec(vec(r"([ab*]\.){0,3}[ab*#]", 0..5), 1..5),
            names in vec(r"([ab]\.){0,4}[ab]", 12),
        ) {
            let (mut routes, mut server) = (Routes::new("p".parse()?), BTreeSet::new());
            for patterns in &interests {
                update(&mut routes, &mut server, patterns);
                for name in &names {
                    let (channel, name) = (format!("p.{name}"), Name::parse(name)?);
                    let copies = server.iter().filter(|route| glob_matches(route, &channel));
                    let kept = copies.filter_map(|route| routes.keep(route.as_bytes(), channel.as_bytes()));
                    let kept: Vec<_> = kept.collect();
                    let wanted = patterns.iter().any(|pattern| Filter::parse(pattern).unwrap().matches(&name));
                    prop_assert!(kept == [name] || (kept.is_empty() && !wanted), "{channel}: {kept:?}");
                }
            }
            update(&mut routes, &mut server, &[""; 0]);
            prop_assert!(server.is_empty() && routes.users.is_empty());
        }
    }
}
