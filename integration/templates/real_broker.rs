//! A job on a real Redis, in a container that is removed when the test ends.
//!
//! Copy this to your `tests/`, and run `cargo test -- --include-ignored`. It needs `tidewire` with
//! the `redis` feature, `tokio`, `anyhow` and `testcontainers` 0.29.

use std::time::Duration;

use anyhow::Context;
use testcontainers::{
    ContainerAsync, GenericImage, ImageExt,
    core::{IntoContainerPort, WaitFor},
    runners::AsyncRunner,
};
use tidewire::queue::{Dispatcher, Job, Worker};
use tokio::{sync::mpsc, time::timeout};

const SEND_RECEIPT: Job<u64> = Job::new("send-receipt");
const PATIENCE: Duration = Duration::from_secs(30);

/// The container, which must be kept, and its URL.
async fn start_redis() -> anyhow::Result<(ContainerAsync<GenericImage>, String)> {
    let image = std::env::var("REDIS_IMAGE").unwrap_or("redis:8".into());
    let (name, tag) = image.rsplit_once(':').context("REDIS_IMAGE must be NAME:TAG")?;
    let container = GenericImage::new(name, tag)
        .with_wait_for(WaitFor::message_on_stdout("Ready to accept connections"))
        .with_cmd(["redis-server", "--protected-mode", "no"])
        .with_mapped_port(0, 6379.tcp())
        // It has no password, and Docker would publish it on every interface.
        .with_host_config_modifier(|host| {
            let ports = host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut());
            for binding in ports.flatten().flatten() {
                binding.host_ip = Some("127.0.0.1".into());
            }
        })
        .start()
        .await?;
    let url = format!("redis://127.0.0.1:{}", container.get_host_port_ipv4(6379).await?);
    Ok((container, url))
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_job_waits_in_redis_for_its_worker() -> anyhow::Result<()> {
    let (_redis, url) = start_redis().await?;
    let queue = tidewire::connect_queue(&url).await?;
    Dispatcher::new(queue.clone()).dispatch(&SEND_RECEIPT, &7).await?;

    let (mailed, mut mail) = mpsc::unbounded_channel();
    let worker = Worker::new(queue.clone());
    worker.handle(&SEND_RECEIPT, |order| async move { Ok(mailed.send(order)?) })?;
    let running = worker.start().await?;
    assert_eq!(timeout(PATIENCE, mail.recv()).await?, Some(7));

    running.shutdown(PATIENCE).await?;
    Ok(queue.close().await?)
}
