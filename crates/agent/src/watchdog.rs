//! Calls that may never return, as those into a driver or a network file system.

use std::{sync::mpsc, time::Duration};

use tokio::sync::oneshot;

type Call<T> = (Box<dyn FnOnce() -> T + Send>, oneshot::Sender<T>);

pub(crate) struct Watchdog<T> {
    patience: Duration,
    thread: Option<mpsc::Sender<Call<T>>>,
    unanswered: Option<oneshot::Receiver<T>>,
}

impl<T: Send + 'static> Watchdog<T> {
    pub fn new(patience: Duration) -> Self {
        Self { patience, thread: None, unanswered: None }
    }

    /// While an earlier call hangs, this waits for that one in place of `call`.
    pub async fn call(&mut self, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let answer = self.unanswered.get_or_insert_with(|| {
            let (send, answer) = oneshot::channel();
            let _ = self.thread.get_or_insert_with(start_thread).send((Box::new(call), send));
            answer
        });
        let answered = tokio::time::timeout(self.patience, answer).await.ok()?.ok();
        self.unanswered = None;
        // A thread that panicked, or never started, is replaced.
        self.thread.take_if(|_| answered.is_none());
        answered
    }
}

/// Not one of the runtime's threads, which it waits for before the process may exit.
fn start_thread<T: Send + 'static>() -> mpsc::Sender<Call<T>> {
    let (thread, calls) = mpsc::channel::<Call<T>>();
    let _ =
        std::thread::Builder::new().spawn(move || calls.into_iter().for_each(|(call, send)| drop(send.send(call()))));
    thread
}
