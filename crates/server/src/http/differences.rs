//! What a command has changed, as the API shows it.

use slotwise_api as api;
use slotwise_state::{Difference, Outcome};

pub(crate) fn view(Difference { subject, field, before, after }: &Difference) -> api::Difference {
    let [before, after] = [before, after].map(Difference::value);
    api::Difference { subject: subject.to_string(), field: field.clone(), before, after }
}

pub(crate) fn view_all(outcome: Outcome) -> Vec<api::Difference> {
    let Outcome::Changed(differences) = outcome else { unreachable!("such a command says what it has changed") };
    differences.iter().map(view).collect()
}
