//! Makes the Rust blocks of the README and the manual doctests.

macro_rules! pages {
    ($($module:ident: $path:literal,)*) => {
        $(
            #[cfg(all(doctest, feature = "full"))]
            #[doc = include_str!(concat!("../", $path))]
            mod $module {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    aws: "docs/aws.md",
    broadcast: "docs/broadcast.md",
    jobs: "docs/jobs.md",
    mqtt: "docs/mqtt.md",
    nats: "docs/nats.md",
    operations: "docs/operations.md",
    rabbitmq: "docs/rabbitmq.md",
    receiving_webhooks: "docs/receiving-webhooks.md",
    redis: "docs/redis.md",
    testing: "docs/testing.md",
    webhook_delivery_policies: "docs/webhook-delivery-policies.md",
    webhook_providers: "docs/webhook-providers.md",
    writing_a_driver: "docs/writing-a-driver.md",
}

#[test]
fn every_page_with_rust_in_it_is_compiled() -> std::io::Result<()> {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))? {
        let entry = entry?;
        let page = format!("docs/{}", entry.file_name().display());
        if page.ends_with(".md") && std::fs::read_to_string(entry.path())?.contains("```rust") {
            assert!(PAGES.contains(&page.as_str()), "{page} is not listed");
        }
    }
    Ok(())
}

#[test]
fn the_readmes_first_program_is_the_quickstart() {
    let (_, program) =
        include_str!("../examples/quickstart.rs").split_once("\n\n").expect("a header");
    assert!(include_str!("../README.md").contains(program));
}
