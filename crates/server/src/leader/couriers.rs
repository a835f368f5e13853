//! Sending one notice, to a webhook or by mail.

use std::{error::Error, time::Duration};

use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor, message::header::ContentType};
use serde_json::json;
use slotwise_model::{Notify, Occasion};
use slotwise_state::Notice;
use tokio::{sync::OnceCell, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
pub(crate) struct Couriers {
    /// Made once needed, since that reads the machine's certificates.
    http: OnceCell<reqwest::Client>,
}

impl Couriers {
    /// `id` is the same each time that a notice is sent. An error does not quote its URL.
    pub async fn send(&self, relay: Option<&str>, id: &str, notice: &Notice) -> Result<(), String> {
        let sending = async {
            if Notify::is_webhook(&notice.to) { self.post(id, notice).await } else { mail(relay, id, notice).await }
        };
        timeout(TIMEOUT, sending).await.map_err(|_| format!("no answer in {TIMEOUT:?}"))?.map_err(|why| why.to_string())
    }

    async fn post(&self, id: &str, notice: &Notice) -> Result<(), Failure> {
        let http = async || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build();
        let Notice { at, occasion, job, name, user, state, detail, .. } = notice;
        // Chat services show `text`, and read these characters in it as markup.
        let text = sentence(notice).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = json!({ "id": id, "at": at, "event": occasion, "job": job, "name": name, "user": user, "state": state, "reason": detail, "text": text });
        let answer = self.http.get_or_try_init(http).await?.post(&notice.to).json(&body).send().await;
        let status = answer.map_err(reqwest::Error::without_url)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}").into()) }
    }
}

async fn mail(relay: Option<&str>, id: &str, notice: &Notice) -> Result<(), Failure> {
    let domain = notice.to.rsplit('@').next().unwrap_or_default();
    let message = Message::builder()
        .from(format!("Slotwise <slotwise@{domain}>").parse()?)
        .to(notice.to.parse()?)
        .message_id(Some(format!("<{id}@{domain}>")))
        .subject(headline(notice))
        .header(ContentType::TEXT_PLAIN)
        .body(format!("{}\n\nThat was at {}. See `slotwise show {}`.\n", sentence(notice), notice.at, notice.job))?;
    let transport = AsyncSmtpTransport::<Tokio1Executor>::from_url(relay.unwrap_or("smtp://localhost:25"))?;
    transport.build::<Tokio1Executor>().send(message).await?;
    Ok(())
}

fn headline(Notice { occasion, job, name, state, .. }: &Notice) -> String {
    let what = match occasion {
        Occasion::Start => "has started".into(),
        Occasion::End | Occasion::Failure => format!("has ended as {state}"),
        Occasion::Preemption => "is being preempted".into(),
        Occasion::Idle => "is idle".into(),
    };
    format!("Job {job} ({}) {what}", name.replace(char::is_control, " "))
}

fn sentence(notice: &Notice) -> String {
    format!("{}{}.", headline(notice), notice.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default())
}
