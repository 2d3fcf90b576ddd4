//! What must hold on every broker, each written once and run on each as `subject::rule::broker`.
//!
//! These run the examples, so build those first: `cargo build --workspace --all-features --examples`.

#![allow(clippy::unwrap_used)]

/// Makes a test of `$scenario` for each of the transports.
macro_rules! on {
    (every_transport: $scenario:ident) => {
        on!([redis, nats, rabbitmq, mqtt, sqs, sns]: $scenario);
    };
    (every_queue: $scenario:ident) => {
        on!([redis, nats, rabbitmq, sqs]: $scenario);
    };
    ([$($transport:ident),+]: $scenario:ident) => {
        mod $scenario {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs Docker"]
            async fn $transport() {
                super::$scenario(stringify!($transport).parse().unwrap()).await;
            }
        )+}
    };
}

/// Prints what a test measured, also when it passes: the test runner captures only `println!`.
macro_rules! figures {
    ($($text:tt)+) => {{
        let test = std::thread::current();
        let line = format!("{}: {}\n", test.name().unwrap_or_default(), format_args!($($text)+));
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }};
}

mod bad_input;
mod crew;
mod interop;
mod jobs;
mod outages;
mod site;
mod tools;
mod volume;
mod webhooks;
