use serde::Deserialize;
use slotwise_files::Document;
use slotwise_model::Span;

use crate::{assert_refused, source};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    grace: Span,
    nodes: Vec<Nodes>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Nodes {
    gpus: u32,
}

const TOML: &str = "grace = '2m'\n[[nodes]]\ngpus = 4\n[[nodes]]\ngpus = 8\n";
const JSON: &str = "{\"grace\": \"2m\",\n\"nodes\": [\n{\"gpus\": 4},\n\n{\"gpus\": 8}]}";

fn both(from: &str, to: &str) -> [Document; 2] {
    [Document::Toml(source(&TOML.replace(from, to))), Document::Json(source(&JSON.replace(from, to)))]
}

#[test]
fn line_ends_do_not_matter() {
    for document in both("\n", "\r").into_iter().chain(both("\n", "\r\n")) {
        let nodes = vec![Nodes { gpus: 4 }, Nodes { gpus: 8 }];
        assert_eq!(document.parse(), Ok(Cluster { grace: Span::from_mins(2), nodes }));
    }
}

#[test]
fn a_bad_value_names_its_file_line_and_field() {
    for (from, to, message) in [
        ("8", "-8", "f, line 5, nodes[1].gpus: invalid value: integer `-8`, expected a whole number"),
        ("2m", "2x", "f, line 1, grace: \"2x\" is not a duration"),
        ("gpus", "gpu", "f, line 3, nodes[0].gpu: unknown field `gpu`, expected `gpus`"),
        ("8", "8 8", "f, line 5: not valid"),
    ] {
        both(from, to).into_iter().for_each(|document| assert_refused(document.parse::<Cluster>(), message));
    }
}

#[test]
fn a_later_version_is_told_to_upgrade_whatever_new_fields_it_has() {
    let toml = Document::Toml(source("novelty = 1\nversion = 2\n"));
    let json = Document::Json(source("{\"novelty\": 1,\n\"version\": 2}"));
    for document in [toml, json] {
        assert_refused(document.parse::<Cluster>(), "f, line 2, version: this Slotwise reads only version 1");
    }
}

#[test]
fn a_key_cannot_restyle_the_terminal_through_its_message() {
    let message = Document::Toml(source(r#""\u001b[2J" = 1"#)).parse::<Cluster>().unwrap_err().to_string();
    assert!(message.contains("unknown field") && !message.contains('\x1b'), "{message:?}");
}

#[test]
fn a_later_check_can_name_the_line_too() {
    for document in both("8", "99") {
        assert_eq!(document.error_at("nodes[1].gpus", "too many").to_string(), "f, line 5, nodes[1].gpus: too many");
    }
}

#[test]
fn deep_nesting_is_refused_and_overflows_no_stack() {
    let nest = "[".repeat(100_000);
    assert_refused(Document::Json(source(&nest)).parse::<serde_json::Value>(), "f, line 1: not valid JSON");
    assert_refused(Document::Toml(source(&format!("a = {nest}"))).parse::<Cluster>(), "f, line 1: not valid TOML");
}
