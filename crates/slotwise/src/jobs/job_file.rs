//! A job file: the flags of `submit`, and its command, as the keys of a TOML file.

use std::{ffi::OsString, path::Path};

use anyhow::{Context, ensure};
use clap::{Arg, ArgMatches, Command, error::ErrorKind, parser::ValueSource};
use serde_json::{Map, Value};
use slotwise_files::Document;

/// This process's arguments, with the file's keys for the flags that they lack.
pub fn arguments_with<T: clap::Args>(path: &Path) -> anyhow::Result<T> {
    let (document, parser) = (Document::toml(path)?, T::augment_args(Command::new("slotwise").no_binary_name(true)));
    let typed: Vec<OsString> = std::env::args_os().skip(2).collect();
    let given = parser.clone().try_get_matches_from(&typed)?;
    let mut keys: Map<String, Value> = document.parse()?;
    // These are for `slotwise estimate`.
    keys.retain(|key, _| !["version", "user"].contains(&key.as_str()));
    if let Some(Value::Object(work)) = keys.remove("work") {
        keys.extend(work);
    }
    // With no `nodes` of its own, a file's `gpus` are over all the nodes, as `slotwise estimate` reads them.
    let nodes = given
        .get_one::<slotwise_model::NodeRange>("node_range")
        .filter(|_| !keys.contains_key("nodes") && !is_typed(&given, "gpus"));
    if let Some((total, nodes)) =
        keys.get("gpus").and_then(Value::as_u64).zip(nodes.map(|range| u64::from(range.least.max(1))))
    {
        ensure!(total.is_multiple_of(nodes), "{}: its {total} GPUs do not divide among {nodes} nodes", path.display());
        keys.insert("gpus".into(), (total / nodes).into());
    }
    let command = keys.remove("command").map(|command| match command {
        Value::String(script) => vec!["sh".into(), "-c".into(), script],
        words => texts(&words),
    });

    let mut words = Vec::new();
    for (key, value) in &keys {
        let flag = parser.get_arguments().find(|arg| is_named(arg, key));
        let flag =
            flag.ok_or_else(|| document.error_at(key, "there is no such key: each is a flag of `slotwise submit`"))?;
        let long = flag.get_long().expect("it was found by that");
        let own = match value {
            Value::Bool(is_set) if !flag.get_action().takes_values() => {
                Vec::from_iter(is_set.then(|| format!("--{long}")))
            }
            value => texts(value).iter().map(|text| format!("--{long}={text}")).collect(),
        };
        let alone = parser.clone().try_get_matches_from(&own).err();
        if let Some(error) = alone.filter(|error| error.kind() != ErrorKind::MissingRequiredArgument) {
            let problem = error.to_string();
            Err(document.error_at(key, problem.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ")))?;
        }
        // Variables add up, and the last of a name wins.
        if long == "env" || !is_typed(&given, flag.get_id().as_str()) {
            words.extend(own.into_iter().map(OsString::from));
        }
    }
    words.extend(typed);
    if !is_typed(&given, "command") && !is_typed(&given, "pty") {
        let command =
            command.with_context(|| format!("{} has no `command`: add one, or give it after --", path.display()))?;
        words.pop_if(|last| last == "--");
        words.extend(["--".into()].into_iter().chain(command).map(OsString::from));
    }
    Ok(T::from_arg_matches(&parser.try_get_matches_from(words).with_context(|| path.display().to_string())?)?)
}

fn is_typed(given: &ArgMatches, id: &str) -> bool {
    given.value_source(id) == Some(ValueSource::CommandLine)
}

/// By its flag or by its name in the API, with `-` or `_`.
fn is_named(arg: &Arg, key: &str) -> bool {
    let key = key.to_lowercase().replace('_', "-");
    arg.get_long().is_some_and(|long| long != "file" && (long == key || arg.get_id().as_str().replace('_', "-") == key))
}

/// A list repeats its flag, and so does a table, as NAME=VALUE.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(table) => {
            table.iter().map(|(name, value)| format!("{name}={}", texts(value).join(","))).collect()
        }
        other => vec![other.to_string()],
    }
}
