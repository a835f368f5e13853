//! Calls that may never return, as those into a driver or a network file system.

use std::time::Duration;

use tokio::sync::oneshot;

pub(crate) struct Watchdog<T> {
    patience: Duration,
    unanswered: Option<oneshot::Receiver<T>>,
}

impl<T: Send + 'static> Watchdog<T> {
    pub fn new(patience: Duration) -> Self {
        Self { patience, unanswered: None }
    }

    /// While an earlier call hangs, this waits for that one in place of `call`: each would keep a thread.
    pub async fn call(&mut self, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let answer = self.unanswered.get_or_insert_with(|| {
            let (send, answer) = oneshot::channel();
            // Not one of the runtime's threads, which it waits for before the process may exit.
            let _ = std::thread::Builder::new().spawn(move || drop(send.send(call())));
            answer
        });
        let answered = tokio::time::timeout(self.patience, answer).await.ok()?;
        self.unanswered = None;
        answered.ok()
    }
}
