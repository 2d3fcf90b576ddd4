//! Resend's typed payloads.

use serde_json::{Value, json};
use tidewire::{
    providers::resend::{self, Resend},
    webhook::{Envelope, Event},
};

use crate::fixture::{Rig, SECRET, now};

fn decode<T: 'static>(event: Event<T>, data: Value) -> T {
    let body = json!({"created_at": "2026-01-01T00:00:00Z", "data": data, "type": event.key()});
    event.decode(&Envelope::new("", "", body.to_string().into())).unwrap()
}

#[test]
fn a_bounce_decodes_with_each_shape_of_its_diagnostic_code() {
    for (code, expected) in [(json!("550"), 1), (json!(["550", "5.1.1"]), 2), (json!(null), 0)] {
        let bounce = json!({"type": "Brand new", "subType": "General", "diagnosticCode": code});
        let data =
            json!({"email_id": "e", "to": ["a@example.com"], "tags": {"k": "v"}, "bounce": bounce});
        let email = decode(resend::email_bounced(), data);
        assert_eq!(serde_json::from_value::<resend::Email>(json!(email)).unwrap(), email);
        assert_eq!((&*email.to[0], &*email.tags["k"]), ("a@example.com", "v"));
        let bounce = email.bounce.unwrap();
        assert_eq!((&*bounce.kind, &*bounce.sub_type), ("Brand new", "General"));
        assert_eq!(bounce.diagnostic_code.len(), expected);
    }
}

#[test]
fn everything_but_the_id_may_be_absent_null_or_new() {
    let data = json!({"email_id": "e", "subject": null, "to": null, "tags": null, "headers": null, "new": 1});
    let email = decode(resend::email_delivered(), data);
    assert_eq!((&*email.email_id, &*email.subject, email.to.len()), ("e", "", 0));

    let data = json!({"email_id": "e", "click": {"ipAddress": "192.0.2.1", "link": "l", "userAgent": "u"}});
    let click = decode(resend::email_clicked(), data).click.unwrap();
    assert_eq!([click.ip_address, click.link, click.user_agent], ["192.0.2.1", "l", "u"]);

    let data = json!({"email_id": "e", "attachments": [{"id": "a", "filename": null}]});
    assert_eq!(decode(resend::email_received(), data).attachments[0].id, "a");

    let contact = decode(resend::contact_created(), json!({"id": "c", "unsubscribed": true}));
    assert!(contact.unsubscribed && contact.audience_id.is_none());

    let data =
        json!({"email": "a@example.com", "topics": [{"id": "t", "subscription": "opt_out"}]});
    assert_eq!(decode(resend::contact_topics_updated(), data).topics[0].subscription, "opt_out");

    let data = json!({"id": "d", "records": [{"type": "MX", "ttl": "Auto", "priority": 10}]});
    let record = decode(resend::domain_updated(), data).records.remove(0);
    assert_eq!((&*record.kind, record.priority), ("MX", Some(10)));
}

#[tokio::test]
async fn a_malformed_envelope_fails_at_verify_and_a_malformed_payload_at_decode() {
    let (rig, source) = (Rig::new(), Resend::new(SECRET).unwrap());
    let builder = rig.bare(source.clone()).handle(resend::email_sent(), async |_| Ok(()));
    let receiver = builder.build().unwrap();
    for body in
        ["not JSON", r#"{"data":{}}"#, r#"{"type":7}"#, r#"{"type":"email.sent","data":{}}"#]
    {
        assert_eq!(receiver.record(source.sign("1", body, now()).unwrap()).await.status(), 503);
    }
    assert_eq!(
        rig.diagnostics(),
        ["failed verify", "failed verify", "failed verify", "failed decode"]
    );
}
