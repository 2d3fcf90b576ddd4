use std::{fmt, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, ErrorKind, name::Excerpt};

/// A connection URL: `scheme://user:password@host:port,host:port/path?option=value`.
///
/// Unlike a web URL it may list several servers, and its host keeps its letter case, because on AWS
/// it names a queue. A driver takes the options that it knows and then calls
/// [`finish`](Self::finish), which refuses the rest. No error or `Debug` output shows a credential
/// or the value of an option.
pub struct Url {
    scheme: String,
    credentials: Option<Credentials>,
    authority: String,
    path: String,
    options: Vec<(String, String)>,
    known: Vec<&'static str>,
}

/// A user name and password. Either may be empty; a lone token arrives as the user name.
#[derive(Clone)]
pub struct Credentials {
    user: SecretString,
    password: SecretString,
}

/// One server of a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// A host name or address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

fn invalid(text: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidConfig, format!("invalid URL: {text}"))
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| invalid("a percent-escape is not UTF-8"))
}

impl Url {
    /// Parses `text`, ignoring white space around it and the letter case of the scheme and options.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let is_scheme = |scheme: &str| {
            !scheme.is_empty() && scheme.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'+')
        };
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .filter(|(scheme, _)| is_scheme(scheme))
            .ok_or_else(|| invalid("it must start with a scheme, such as `redis://`"))?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // Otherwise part of a password would be taken for a host or an option, and shown in an error.
        if rest.contains('@') {
            return Err(invalid(
                "write `/` and `?` in credentials as %2F and %3F, and `@` in a path or option as %40",
            ));
        }
        let (credentials, authority) = match authority.rsplit_once('@') {
            Some((userinfo, _)) if userinfo.contains('@') && userinfo.contains(',') => {
                return Err(invalid(
                    "give credentials once, before the first server, with `@` in them as %40",
                ));
            }
            Some((userinfo, authority)) => {
                let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
                (Some(Credentials::new(decode(user)?, decode(password)?)), authority)
            }
            None => (None, authority),
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut options: Vec<(String, String)> = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decode(name)?.to_ascii_lowercase();
            if options.iter().any(|(earlier, _)| *earlier == name) {
                return Err(invalid(format_args!("the option {} is given twice", Excerpt(&name))));
            }
            options.push((name, decode(value)?));
        }
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            credentials,
            authority: authority.to_owned(),
            path: decode(path.strip_prefix('/').unwrap_or(path))?,
            options,
            known: Vec::new(),
        })
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The credentials before the `@`, decoded.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// What stands between the credentials and the path, as it was written.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// The path without its first slash, decoded.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The comma-separated servers: at least one.
    pub fn servers(&self, default_port: u16) -> Result<Vec<Server>, Error> {
        self.authority.split(',').map(|server| Server::parse(server.trim(), default_port)).collect()
    }

    /// The server, for a driver that takes only one.
    pub fn server(&self, default_port: u16) -> Result<Server, Error> {
        match <[Server; 1]>::try_from(self.servers(default_port)?) {
            Ok([server]) => Ok(server),
            Err(_) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("`{}://` takes one server, not a list", self.scheme),
            )),
        }
    }

    /// Takes an option, if it was given. The parse error of `T` must not quote a secret.
    pub fn option<T: FromStr<Err: fmt::Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, Error> {
        self.known.push(name);
        let Some(position) = self.options.iter().position(|(given, _)| given == name) else {
            return Ok(None);
        };
        let parsed = self.options.remove(position).1.parse();
        parsed.map(Some).map_err(|cause| invalid(format_args!("the option `{name}`: {cause}")))
    }

    /// Takes an option that is a whole number of seconds.
    pub fn seconds(&mut self, name: &'static str) -> Result<Option<Duration>, Error> {
        Ok(self.number(name, "seconds")?.map(Duration::from_secs))
    }

    /// Takes an option that is a number of bytes.
    pub fn bytes(&mut self, name: &'static str) -> Result<Option<usize>, Error> {
        self.number(name, "bytes")
    }

    fn number<T: FromStr<Err: fmt::Display>>(
        &mut self,
        name: &'static str,
        unit: &str,
    ) -> Result<Option<T>, Error> {
        self.option(name).map_err(|_| {
            invalid(format_args!("the option `{name}` must be a whole number of {unit}, in digits"))
        })
    }

    /// Takes an option that is `true` or `false` in any letter case, or `1` or `0`.
    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, Error> {
        let read = |value: String| match value.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(invalid(format_args!("the option `{name}` must be `true` or `false`"))),
        };
        self.option(name)?.map(read).transpose()
    }

    /// Refuses any option that was not taken, naming it and those that exist.
    pub fn finish(self) -> Result<(), Error> {
        let Some((name, _)) = self.options.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(invalid(format_args!(
            "unknown option {}; `{}://` takes: {known}",
            Excerpt(name),
            self.scheme
        )))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Url").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}

impl Credentials {
    /// Credentials from their parts, which need no escaping.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into().into(), password: password.into().into() }
    }

    /// The user name or token.
    pub fn user(&self) -> &str {
        self.user.expose_secret()
    }

    /// The password.
    pub fn password(&self) -> &str {
        self.password.expose_secret()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

impl Server {
    /// Parses `host`, `host:port` or `[v6]:port`. The error quotes nothing: with its `@` forgotten,
    /// the text is a user name and password.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Error> {
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some(bracketed) => bracketed,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        if host.is_empty()
            || !host.bytes().all(|c| c.is_ascii_alphanumeric() || b".-_:".contains(&c))
        {
            return Err(invalid("the host is missing, or is neither a name nor an address"));
        }
        let port = match port {
            "" => Some(default_port),
            _ => port
                .strip_prefix(':')
                .and_then(|digits| digits.parse().ok())
                .filter(|port| *port != 0),
        };
        let port = port.ok_or_else(|| invalid("the port must be a number from 1 to 65535"))?;
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
