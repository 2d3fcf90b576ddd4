//! Connection URLs, as people type them.

use tidewire_core::{Error, ErrorKind, driver::Url};

#[test]
fn case_spacing_and_escapes_are_read_as_meant() -> Result<(), Error> {
    let mut url = Url::parse(" NATS://app:p@ss%2F+#@One:1,[::1]/a%20b?Confirm=FALSE&size=5&\r\n")?;
    let credentials = url.credentials().expect("credentials");
    assert_eq!(
        (url.scheme(), credentials.user(), credentials.password(), url.path()),
        ("nats", "app", "p@ss/+#", "a b")
    );
    assert_eq!(
        Vec::from_iter(url.servers(4222)?.iter().map(ToString::to_string)),
        ["One:1", "[::1]:4222"]
    );
    assert_eq!((url.flag("confirm")?, url.option("size")?), (Some(false), Some(5)));
    url.finish()
}

#[test]
fn a_bad_url_names_the_cause_and_shows_no_secret() {
    for (text, cause) in [
        ("app:hunter2@host", "scheme"),
        ("redis://app:hunter2", "port"),
        ("redis://app:hunter2@", "host"),
        ("redis://app:hun/ter2@host", "%2F"),
        ("redis://app:x?hunter2@host", "%3F"),
        ("redis://app:hunter2@host?pasword=hunter2", "unknown option \"pasword\""),
        ("redis://host?size=hunter2", "`size`"),
        ("redis://host?size=1&SIZE=2", "twice"),
    ] {
        let read = |mut url: Url| {
            assert!(!format!("{url:?} {:?}", url.credentials()).contains("ter2"));
            url.server(1).and_then(|_| url.option::<u8>("size")).and_then(|_| url.finish())
        };
        let error = Url::parse(text).and_then(read).expect_err(text);
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(
            error.to_string().contains(cause) && !format!("{error:?}").contains("ter2"),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_number_with_a_suffix_is_refused_with_its_unit() -> Result<(), tidewire_core::Error> {
    let mut url = Url::parse("redis://host?lease=30s&size=4MB&wait=5")?;
    assert!(url.seconds("lease").is_err_and(|error| error.to_string().contains("of seconds")));
    assert!(url.bytes("size").is_err_and(|error| error.to_string().contains("of bytes")));
    assert_eq!(url.seconds("wait")?, Some(std::time::Duration::from_secs(5)));
    Ok(())
}
