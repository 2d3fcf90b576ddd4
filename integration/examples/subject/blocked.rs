//! A consumer whose listener is stuck until the command `release`. It answers with its health.

use tidewire::{Consumer, Message};
use tokio_util::sync::CancellationToken;

pub(crate) async fn run(url: &str) -> anyhow::Result<()> {
    let consumer = Consumer::new(tidewire::connect(url).await?);
    let release = CancellationToken::new();
    let released = release.clone();
    consumer.listen_pattern("#", |_: Message| async move {
        released.cancelled().await;
        Ok(())
    })?;
    let running = consumer.start().await?;
    crate::serve(|command| {
        if command == "release" {
            release.cancel();
        }
        Ok(running.health())
    })
    .await
}
