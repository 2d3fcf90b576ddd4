//! Reading a provider's request, and making one for a fixture.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, header::CONTENT_TYPE};
use tidewire_core::{
    Error, ErrorKind,
    receiver::{SourceError, json},
};

use crate::VerifyError;

/// A header's name, parsed at compile time.
pub(crate) struct Header(HeaderName, &'static str);

impl Header {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self(HeaderName::from_static(name), name)
    }

    pub(crate) fn require<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str, VerifyError> {
        let value = headers.get(&self.0).ok_or(VerifyError::Missing(self.1))?;
        match str::from_utf8(value.as_bytes().trim_ascii()) {
            Ok("") => Err(VerifyError::Missing(self.1)),
            text => text.map_err(|_| VerifyError::Malformed(self.1)),
        }
    }

    pub(crate) fn get<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        self.require(headers).ok()
    }

    pub(crate) fn name(&self) -> HeaderName {
        self.0.clone()
    }

    pub(crate) fn malformed(&self) -> VerifyError {
        VerifyError::Malformed(self.1)
    }
}

/// The field `name` of a form. The body decides whether it is one, because no provider signs the
/// content type.
pub(crate) fn form_field<'a>(body: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    if json::is_object(body) {
        return None;
    }
    form_urlencoded::parse(body).find(|(field, _)| field == name).map(|(_, value)| value)
}

/// The JSON document of a body that is either that, or a form with it in the field `payload`.
pub(crate) fn document(body: &Bytes) -> Bytes {
    form_field(body, "payload").map_or_else(|| body.clone(), |payload| payload.into_owned().into())
}

/// The strings at `paths` of an authentic body.
pub(crate) fn members<const N: usize>(
    body: &[u8],
    paths: [&[&str]; N],
) -> Result<[Option<String>; N], SourceError> {
    json::peek(body, paths).map_err(|cause| {
        Error::caused(ErrorKind::Codec, "the signed body is not a JSON object", cause).into()
    })
}

/// A member that an authentic envelope must have.
pub(crate) fn required(value: Option<String>, name: &str) -> Result<String, SourceError> {
    let value = value.filter(|value| !value.is_empty());
    value.ok_or_else(|| format!("the signed body has no string `{name}`").into())
}

pub(crate) fn fixture(headers: &[(&Header, &str)], body: Bytes) -> Result<Request<Bytes>, Error> {
    let is_form = !json::is_object(&body) && body.contains(&b'=');
    let content_type =
        if is_form { "application/x-www-form-urlencoded" } else { "application/json" };
    let request = Request::post("/").header(CONTENT_TYPE, content_type);
    headers
        .iter()
        .fold(request, |request, (header, value)| request.header(header.name(), *value))
        .body(body)
        .map_err(|cause| Error::caused(ErrorKind::InvalidMessage, "invalid fixture", cause))
}
