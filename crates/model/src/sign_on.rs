//! Logging in through an OpenID Connect provider: the `[policy.sign_on]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SignOn {
    /// The provider's URL. An empty one turns single sign-on off.
    pub issuer: String,
    pub client_id: String,
    /// Asked for beside `openid`.
    pub scopes: Vec<String>,
    /// The claim that holds the name of the user's Unix account. None is safe at every provider, so there is no default.
    pub user_claim: String,
    pub groups_claim: String,
    /// How long the provider's groups count after a login, for the user's other tokens.
    pub groups_life: Span,
}

impl Default for SignOn {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            client_id: "slotwise".into(),
            scopes: vec!["profile".into(), "offline_access".into()],
            user_claim: String::new(),
            groups_claim: "groups".into(),
            groups_life: Span::from_days(1),
        }
    }
}

impl SignOn {
    /// Whether nobody on the network could pose as the provider.
    pub fn is_issuer_safe(&self) -> bool {
        let is_local = |rest: &str| {
            let authority = rest.split('/').next().unwrap_or_default();
            let host = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
            let host = host.map_or(authority, |(host, _)| host).trim_matches(['[', ']']);
            host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        };
        self.issuer.starts_with("https://") || self.issuer.strip_prefix("http://").is_some_and(is_local)
    }
}

#[test]
fn a_provider_is_reached_in_the_clear_only_on_loopback() {
    let is_safe = |issuer: &str| SignOn { issuer: issuer.into(), ..SignOn::default() }.is_issuer_safe();
    assert!(["https://id.example/lab", "http://localhost:4593/api", "http://[::1]:80"].into_iter().all(is_safe));
    assert!(!["http://id.example", "http://localhost:1@id.example/", "id.example"].into_iter().any(is_safe));
}
