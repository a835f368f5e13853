//! `--mail-type` and `--mail-user`. A script that asks for mail which the site cannot send still runs.

use slotwise_api::NewJob;
use slotwise_model::{Occasion, Policy};

use crate::getopt::Options;

pub(crate) fn fill(options: &mut Options, domains: &[String], job: &mut NewJob) {
    let Some(types) = options.text("mail-type").map(str::to_uppercase).filter(|_| job.notify.is_empty()) else {
        return;
    };
    let mut occasions = Vec::new();
    for word in types.split(',') {
        occasions.extend(match word {
            "NONE" => return,
            "BEGIN" => &[Occasion::Start][..],
            "END" => &[Occasion::End],
            "FAIL" | "TIME_LIMIT" | "INVALID_DEPEND" => &[Occasion::Failure],
            "REQUEUE" => &[Occasion::Preemption],
            "ALL" => &[Occasion::Start, Occasion::End, Occasion::Failure, Occasion::Preemption],
            _ => {
                options.warn("mail-type", format!("{word} is not honoured: use BEGIN, END, FAIL, REQUEUE or ALL"));
                &[]
            }
        });
    }
    let Some(own_domain) = domains.first() else {
        return options.warn("mail-type", "no mail is sent, since the policy has no mail_domains".to_string());
    };
    let whole = |name: &str| if name.contains('@') { name.into() } else { format!("{name}@{own_domain}") };
    let addresses: Vec<String> =
        options.text("mail-user").iter().flat_map(|names| names.split(',')).map(whole).collect();
    let policy = Policy { mail_domains: Some(domains.into()), ..Policy::default() };
    if !addresses.iter().all(|address| policy.allows_notice_to(address)) {
        options.warn("mail-user", format!("no mail is sent, since it can go only to {}", domains.join(", ")));
    } else if !occasions.is_empty() {
        job.notify = occasions;
        job.notify_to.extend(addresses);
    }
}
