//! The scripts in `lua/`, each of which says what it takes and returns.

use std::{sync::LazyLock, time::Duration};

use redis::{Script, ScriptInvocation};

use super::keys::{GROUP, Keys};

/// Stores a new delayed job. It takes the sorted set, the delay and the member.
pub(super) const DELAY: &str = "local now = redis.call('TIME') \
    return redis.call('ZADD', KEYS[1], now[1] * 1000 + math.ceil(now[2] / 1000) + ARGV[1], ARGV[2])";

/// A step that a worker or an operator takes on a queue.
pub(super) struct Step(LazyLock<Script>);

// These only move or delete jobs, so they may run on a server that is out of memory: that is how
// it gets its memory back.
macro_rules! steps {
    ($($name:ident: $file:literal,)*) => {$(
        pub(super) static $name: Step = Step(LazyLock::new(|| {
            Script::new(concat!(
                "#!lua flags=allow-oom\n",
                include_str!("lua/prelude.lua"),
                include_str!($file),
            ))
        }));
    )*};
}

steps! {
    CREATE: "lua/create.lua",
    PROMOTE: "lua/promote.lua",
    RECLAIM: "lua/reclaim.lua",
    RENEW: "lua/renew.lua",
    COMPLETE: "lua/complete.lua",
    REPLACE: "lua/replace.lua",
    TAKE_DEAD: "lua/take_dead.lua",
}

impl Step {
    /// A call with what the prelude reads. The step's own arguments follow, from `ARGV[2]`.
    pub(super) fn on(&self, keys: &Keys) -> ScriptInvocation<'_> {
        let mut call = self.0.prepare_invoke();
        call.key(&keys.ready).key(&keys.delayed).key(&keys.dead).arg(GROUP);
        call
    }
}

/// Rounded up, so that nothing happens early.
pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
