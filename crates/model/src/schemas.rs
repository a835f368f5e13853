//! JSON Schemas of the values that are read from text, for the API's description.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{work::Count, *};

const NAME: &str = "[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}";

macro_rules! schemas {
    ($($($type:ident)|+ => $schema:tt),* $(,)?) => {$($(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+)*};
}

// A number is read as the text that it spells.
schemas! {
    NodeName | RackName | ClusterName | UserName | ServiceName | TokenName | ReplicaName | GpuType | WindowName =>
        { "type": ["string", "number"], "pattern": format!("^{NAME}$") },
    Principal => { "type": ["string", "number"], "pattern": format!("^@?{NAME}$"), "description": "A user, or an @group" },
    BudgetPath => { "type": ["string", "number"], "pattern": format!("^{NAME}(/{NAME}){{0,7}}$") },
    Span => { "type": ["string", "number"], "examples": ["90s", "1d12h", "never"] },
    Timestamp => { "type": ["string", "number"], "examples": ["2026-03-01T10:00:00Z", "never"] },
    Cpus => { "type": ["string", "number"], "examples": [4, "0.5"] },
    Memory => { "type": ["string", "number"], "examples": ["64G"], "description": "A bare number is MiB" },
    Count => { "type": ["string", "number"], "examples": ["300M"] },
    Fault => { "type": ["string", "number"], "examples": ["xid-48", "lost"] },
    Priority => { "type": "integer", "minimum": 1, "maximum": 10 },
}
