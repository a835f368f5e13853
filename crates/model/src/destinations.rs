//! Where the operator lets notices go.

use crate::{Notify, Policy, UserName};

impl Policy {
    /// At the first of the domains that mail may go to.
    pub fn mail_address_of(&self, user: &UserName) -> Option<String> {
        let domain = self.mail_domains.as_ref()?.first()?;
        Some(if user.as_str().contains('@') { user.to_string() } else { format!("{user}@{domain}") })
    }

    /// A replica sends these from inside the network, so a user must not be able to aim it elsewhere.
    pub fn allows_notice_to(&self, destination: &str) -> bool {
        if destination.len() > 1024 || !destination.chars().all(|c| c.is_ascii_graphic()) {
            return false;
        }
        if Notify::is_webhook(destination) {
            let lower = destination.to_ascii_lowercase();
            let climbs = ["..", "\\", "%2e", "%2f", "%5c"].iter().any(|part| lower.contains(part));
            let is_under = |allowed: &String| {
                let rest = destination.strip_prefix(allowed.trim_end_matches('/'));
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
            };
            return !climbs && self.webhooks.iter().flatten().any(is_under);
        }
        let Some((name, domain)) = destination.split_once('@') else { return false };
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
        is_plain && self.mail_domains.iter().flatten().any(|allowed| allowed.eq_ignore_ascii_case(domain))
    }
}

#[test]
fn a_notice_goes_only_where_the_operator_allows() {
    let (webhooks, mail_domains) = (Some(vec!["https://chat.example/hooks".into()]), Some(vec!["lab.example".into()]));
    let policy = Policy { webhooks, mail_domains, ..Policy::default() };
    for allowed in ["https://chat.example/hooks/T1?key=2", "ann+gpu@LAB.example"] {
        assert!(policy.allows_notice_to(allowed) && !Policy::default().allows_notice_to(allowed), "{allowed}");
    }
    for other in [
        "https://chat.example/hooks-admin",
        "https://chat.example/hooks/../admin",
        "https://chat.example/hooks/%2E%2e/admin",
        "http://chat.example/hooks/",
        "ann@lab.example.org",
        "ann%other.example@lab.example",
        "ann@lab.example\r\nBcc: bob@other.example",
    ] {
        assert!(!policy.allows_notice_to(other), "{other}");
    }
}
