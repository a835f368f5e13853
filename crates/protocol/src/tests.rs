use serde_reflection::{ContainerFormat, Format, Named, Registry, VariantFormat};
use slotwise_model::{Exit, Fault, FaultClass, Observed, Order, Preset, Runs, Session, Stream, Token, WarningSignal};

use crate::{layout, *};

/// serde-reflection takes every `Result` for the same type, so each method's is traced alone and given a name.
macro_rules! trace_responses {
    ($types:ident: $($response:ident { $($method:ident: $reply:ty),* })*) => {$(
        let mut variants = Vec::new();
        $(
            let _: fn($reply) -> $response = $response::$method;
            let mut traced: Registry = layout::trace!(WarningSignal, Runs, Preset, Order, FaultClass, NodeUpdate, Declined, $reply);
            let name = concat!(stringify!($method), "Reply");
            $types.insert(name.into(), traced.remove("Result").unwrap());
            $types.extend(traced);
            variants.push(Named { name: stringify!($method).into(), value: VariantFormat::NewType(Format::TypeName(name.into()).into()) });
        )*
        let ContainerFormat::Enum(methods) = &$types[&stringify!($response).replace("Response", "Request")] else { panic!() };
        assert!(methods.values().map(|method| &method.name).eq(variants.iter().map(|variant| &variant.name)));
        $types.insert(stringify!($response).into(), ContainerFormat::Enum((0..).zip(variants).collect()));
    )*};
}

#[test]
fn what_agents_and_replicas_send_has_the_recorded_layout() {
    let mut types = layout::trace!(
        WarningSignal,
        Runs,
        Fault,
        FaultClass,
        Obstacle,
        Exit,
        Observed,
        Preset,
        Load,
        Stream,
        EnrolmentRequest,
        RecoveryRequest,
        ControlRequest,
        NodeOutputRequest,
    );
    trace_responses! { types:
        EnrolmentResponse { Enrol: Result<IssuedCertificate, Declined> }
        RecoveryResponse { AdminToken: Result<Token, Declined> }
        ControlResponse {
            Join: Result<(), Declined>,
            Report: Result<Receipt, Declined>,
            Assignments: Result<NodeUpdate, Declined>,
            Renew: Result<IssuedCertificate, Declined>,
            LogIn: Result<Session, Declined>,
            Adopt: Result<(), Declined>,
            Directory: Result<Directory, Declined>,
            Accounts: Result<Accounts, Declined>
        }
        NodeOutputResponse { Read: Result<Chunk, String>, Write: Result<(), String> }
    }
    layout::assert_recorded(types);
}
