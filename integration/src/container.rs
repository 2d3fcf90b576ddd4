//! One container of the broker image, published on a loopback port that it keeps across restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use testcontainers::core::{IntoContainerPort, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::kind::Launch;
use crate::{Builder, Certificates, Process, aws, reaper};

const DISCARD_MARKER: &str = "/data/.discard";

#[derive(Debug)]
pub(crate) struct Container {
    /// Taken only by `drop`.
    inner: Option<ContainerAsync<GenericImage>>,
    port: Port,
}

impl Container {
    pub(crate) async fn start(options: &Builder, certificates: Option<&Certificates>) -> Self {
        let launch = Launch::of(options);
        let (name, tag) = image().await.split_once(':').expect("ci/image prints NAME:TAG");
        let port = Port::reserve();
        let script = format!(
            "if [ -e {DISCARD_MARKER} ]; then find /data -mindepth 1 -delete; fi; {}",
            launch.command
        );

        let mut request = GenericImage::new(name, tag)
            .with_cmd(["sh", "-c", &script])
            .with_labels(reaper::labels())
            .with_startup_timeout(Duration::from_secs(240))
            // An anonymous volume: faster than the container's own layer, and removed with it.
            .with_mount(Mount::volume_mount("", "/data"))
            .with_mapped_port(port.number, options.kind.listener(options.security).1.tcp())
            .with_host_config_modifier(|host| {
                for binding in host
                    .port_bindings
                    .iter_mut()
                    .flat_map(|ports| ports.values_mut())
                    .flatten()
                    .flatten()
                {
                    binding.host_ip = Some(Ipv4Addr::LOCALHOST.to_string());
                }
            });
        for (name, value) in aws::ENVIRONMENT {
            request = request.with_env_var(name, value);
        }
        for (name, value) in launch.environment {
            request = request.with_env_var(name, value);
        }
        let mut files = options.files.clone();
        files.insert("broker.conf".into(), (launch.config.join("\n") + "\n").into());
        files.extend(certificates.into_iter().flat_map(Certificates::files));
        for (name, contents) in files {
            request = request.with_copy_to(format!("/etc/broker/{name}"), contents);
        }
        Self {
            inner: Some(request.start().await.expect("cannot start the broker's container")),
            port,
        }
    }

    fn inner(&self) -> &ContainerAsync<GenericImage> {
        self.inner.as_ref().expect("present until dropped")
    }

    pub(crate) fn id(&self) -> &str {
        self.inner().id()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port.number).into()
    }

    pub(crate) async fn is_running(&self) -> bool {
        self.inner().is_running().await.expect("cannot inspect the container")
    }

    pub(crate) async fn logs(&self) -> String {
        let stdout = self.inner().stdout_to_vec().await.unwrap_or_default();
        let stderr = self.inner().stderr_to_vec().await.unwrap_or_default();
        String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()
    }

    pub(crate) async fn stop(&self) {
        self.inner().stop_with_timeout(Some(60)).await.expect("cannot stop the container");
    }

    pub(crate) async fn kill(&self) {
        // A stop with no grace would still send SIGTERM first.
        docker(&["kill", self.id()]).await;
        docker(&["wait", self.id()]).await;
    }

    pub(crate) async fn start_again(&self) {
        self.inner().start().await.expect("cannot start the container again");
    }

    pub(crate) async fn discard_data_at_next_start(&self) {
        docker(&["exec", self.id(), "touch", DISCARD_MARKER]).await;
    }

    pub(crate) async fn pause(&self) {
        self.inner().pause().await.expect("cannot pause the container");
    }

    pub(crate) async fn unpause(&self) {
        self.inner().unpause().await.expect("cannot unpause the container");
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let Some(container) = self.inner.take() else { return };
        // testcontainers needs a live runtime to remove a container, and the test's may be gone or shutting down.
        let removal = std::thread::spawn(move || -> anyhow::Result<()> {
            Ok(tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(container.rm())?)
        });
        if let Ok(Err(error)) = removal.join() {
            eprintln!("a container will be removed only when this process ends: {error:#}");
        }
    }
}

async fn docker(arguments: &[&str]) {
    let finished = Process::spawn(Command::new("docker").args(arguments)).finish().await;
    assert!(finished.status.success(), "docker {arguments:?} failed: {finished:?}");
}

/// The name of the broker image, which is built if it is missing or out of date.
async fn image() -> &'static str {
    static IMAGE: OnceCell<String> = OnceCell::const_new();
    let build = async || {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/image"));
        let output = script.stdin(Stdio::null()).output().await.expect("cannot run ci/image");
        assert!(
            output.status.success(),
            "ci/image failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    };
    IMAGE.get_or_init(build).await
}

/// A TCP port that stays ours while its container is stopped.
///
/// It lies below the range that the system hands to outgoing connections, and holding the UDP port of the same
/// number keeps other test processes off it.
#[derive(Debug)]
struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    fn reserve() -> Self {
        let claim = |number| {
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim })
        };
        (0..1000)
            .find_map(|_| claim(fastrand::u16(10_000..32_000)))
            .expect("no free port on the loopback interface")
    }
}
