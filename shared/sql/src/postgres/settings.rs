//! Connection strings as libpq reads them. tokio-postgres parses all but the TLS options and the `PG…` variables.

use std::collections::HashMap;
use std::time::Duration;

use filedge_base::{Error, Result};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

/// The options that we read ourselves, each with the variable that stands in for it.
const TLS_OPTIONS: [(&str, &str); 4] =
    [("sslmode", "PGSSLMODE"), ("sslrootcert", "PGSSLROOTCERT"), ("sslcert", "PGSSLCERT"), ("sslkey", "PGSSLKEY")];

pub(super) type TlsOptions = HashMap<&'static str, String>;

pub(super) struct Settings {
    pub config: Config,
    pub tls: TlsOptions,
}

impl Settings {
    pub fn parse(text: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let mut tls: TlsOptions =
            TLS_OPTIONS.iter().filter_map(|(option, variable)| Some((*option, env(variable)?))).collect();
        let is_url = text.starts_with("postgresql://") || text.starts_with("postgres://");
        let rest = if is_url { without_url_options(text, &mut tls) } else { without_keywords(text, &mut tls) };
        let mut config: Config = rest.parse().map_err(|_| malformed())?;

        // An unescaped `@` in the password moves the rest of it into the host or the database name.
        let holds_at_sign = |host: &Host| matches!(host, Host::Tcp(name) if name.contains('@'));
        let is_misread = config.get_hosts().iter().any(holds_at_sign)
            || (is_url && config.get_dbname().is_some_and(|name| name.contains('@')));
        if is_misread || text.trim().is_empty() {
            return Err(malformed());
        }
        fill_from_environment(&mut config, env);
        bound_waits(&mut config);
        Ok(Self { config, tls })
    }

    /// Host, port and database: what an error may show.
    pub fn address(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().to_string(),
            None => self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

/// The parser's own message can quote a piece of the password, so it is not passed on.
fn malformed() -> Error {
    Error::config(
        "the connection string is malformed or has an unknown option; write \
         postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded, or sqlite:///PATH",
    )
}

fn tls_option(name: &str) -> Option<&'static str> {
    TLS_OPTIONS.iter().map(|(option, _)| *option).find(|option| *option == name)
}

fn without_url_options(url: &str, tls: &mut TlsOptions) -> String {
    let after_credentials = url.find('@').unwrap_or(0);
    let Some(mark) = url[after_credentials..].find('?').map(|offset| after_credentials + offset) else {
        return url.to_owned();
    };
    let mut kept = Vec::new();
    for pair in url[mark + 1..].split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').and_then(|(name, value)| Some((tls_option(name)?, value))) {
            Some((option, value)) => drop(tls.insert(option, percent_decode_str(value).decode_utf8_lossy().into())),
            None => kept.push(pair),
        }
    }
    if kept.is_empty() { url[..mark].to_owned() } else { format!("{}?{}", &url[..mark], kept.join("&")) }
}

/// The `host=… sslmode=…` form, in which a value may be quoted and may hold backslash escapes.
fn without_keywords(text: &str, tls: &mut TlsOptions) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some((name, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let is_quoted = after.starts_with('\'');
        let mut chars = after[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        while let Some(c) = chars.next() {
            match c {
                '\\' => value.extend(chars.next()),
                '\'' if is_quoted => break,
                c if c.is_whitespace() && !is_quoted => break,
                c => value.push(c),
            }
        }
        match tls_option(name.trim()) {
            Some(option) => drop(tls.insert(option, value)),
            None => kept.push_str(&rest[..rest.len() - chars.as_str().len()]),
        }
        rest = chars.as_str();
    }
    kept + rest
}

fn fill_from_environment(config: &mut Config, env: &dyn Fn(&str) -> Option<String>) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host(env("PGHOST").unwrap_or_else(|| "/var/run/postgresql".to_owned()));
    }
    if let (true, Some(port)) = (config.get_ports().is_empty(), env("PGPORT").and_then(|port| port.parse().ok())) {
        config.port(port);
    }
    if let (None, Some(user)) = (config.get_user(), env("PGUSER")) {
        config.user(user);
    }
    if let (None, Some(password)) = (config.get_password(), env("PGPASSWORD")) {
        config.password(password);
    }
    if let (None, Some(database)) = (config.get_dbname(), env("PGDATABASE")) {
        config.dbname(database);
    }
    if config.get_application_name().is_none() {
        config.application_name("filedge");
    }
}

/// The defaults would wait two hours for a server that has vanished.
fn bound_waits(config: &mut Config) {
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(10));
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(120));
    }
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings> {
        Settings::parse(text, &|name| (name == "PGSSLMODE").then(|| "disable".to_owned()))
    }

    #[test]
    fn takes_the_tls_options_out_of_a_url() {
        let url = "postgresql://u:p?w@db:6432/x?sslmode=verify-full&connect_timeout=3&sslrootcert=%2Fca%20.pem";
        let settings = parse(url).unwrap();
        assert_eq!(settings.address(), "db:6432/x");
        assert_eq!(settings.config.get_password(), Some(&b"p?w"[..]));
        assert_eq!(settings.config.get_connect_timeout(), Some(&Duration::from_secs(3)));
        assert_eq!((&*settings.tls["sslmode"], &*settings.tls["sslrootcert"]), ("verify-full", "/ca .pem"));
    }

    #[test]
    fn takes_the_tls_options_out_of_keywords() {
        let settings = parse(r"host=db sslrootcert = '/a \'b\'.pem' password='x sslmode=y' dbname=x").unwrap();
        assert_eq!(settings.address(), "db:5432/x");
        assert_eq!(settings.config.get_password(), Some(&b"x sslmode=y"[..]));
        assert_eq!((&*settings.tls["sslmode"], &*settings.tls["sslrootcert"]), ("disable", "/a 'b'.pem"));
    }

    #[test]
    fn never_quotes_a_malformed_string() {
        for text in ["postgresql://u:se@cret@db/x", "postgresql://u:se@c/ret@db/x", "mysql://u:secret@db/x", ""] {
            assert_eq!(parse(text).err(), Some(malformed()), "{text}");
        }
    }
}
