//! Webhook receipts: one string key each, which Redis expires.

use std::{sync::Arc, time::Duration};

use redis::{Cmd, FromRedisValue, cmd};
use tidewire_core::{Error, async_trait, receiver::ReceiptStore};

use crate::{Builder, commands::Commands, connection::Purpose};

/// Redis refuses a lifetime that overflows its clock, and one this long is as good as none.
const FOREVER: Duration = Duration::from_hours(24 * 365 * 1000);

impl Builder {
    /// Connects for webhook receipts. It tries once, and the error names the cause.
    ///
    /// The prefix does not apply: a receipt's key is exactly what its namespace makes it.
    pub async fn connect_receipts(self) -> Result<Arc<dyn ReceiptStore>, Error> {
        let commands = Commands::new(self.endpoint(Purpose::Keys)?);
        commands.ping().await?;
        Ok(Arc::new(Receipts(Arc::new(commands))))
    }
}

#[derive(Debug)]
struct Receipts(Arc<Commands>);

impl Receipts {
    /// Runs in a task of its own. Reconnecting can take longer than a receiver waits, and would
    /// otherwise start over with every request and never finish.
    async fn query<T: FromRedisValue + Send + 'static>(&self, command: Cmd) -> Result<T, Error> {
        let commands = self.0.clone();
        let task = tokio::spawn(async move { commands.query(&command).await });
        task.await.map_err(|_| Error::closed())?
    }
}

#[async_trait]
impl ReceiptStore for Receipts {
    async fn contains(&self, key: &str) -> Result<bool, Error> {
        self.query(cmd("EXISTS").arg(key).take()).await
    }

    async fn insert(&self, key: &str, lifetime: Option<Duration>) -> Result<(), Error> {
        let mut set = cmd("SET").arg(key).arg("true").take();
        if let Some(lifetime) = lifetime.filter(|time| !time.is_zero() && *time < FOREVER) {
            set.arg("PX").arg(lifetime.as_nanos().div_ceil(1_000_000) as u64);
        }
        self.query(set).await
    }

    async fn remove(&self, key: &str) -> Result<bool, Error> {
        self.query(cmd("DEL").arg(key).take()).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.0.close();
        Ok(())
    }
}
