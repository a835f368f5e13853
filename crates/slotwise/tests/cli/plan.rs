use serde_json::{Value, json};

use crate::folder::Folder;

const EXAMPLE: &str = include_str!("../../../../examples/problem.json");

fn with(problem: &str) -> Folder {
    Folder::with(&[("p.json", problem)])
}

fn changed(from: &str, to: &str) -> Folder {
    assert!(EXAMPLE.contains(from), "{from}");
    with(&EXAMPLE.replacen(from, to, 1))
}

fn untimed(mut plan: Value) -> Value {
    assert!(plan["planning_ms"].take().is_f64());
    plan
}

#[test]
fn a_plan_is_json_in_the_names_of_its_problem() {
    let problem = json!({
        "step_minutes": 30, "horizon_steps": 2, "decay": 0.5, "shortfall_penalty": 5,
        "nodes": [{"name": "a", "gpus": 2}, {"name": "b", "gpus": 1}],
        "services": [{"name": "chat", "priority": 9, "max_swaps": 1, "holds": {"b": [0]}, "demand": [1, 1]}],
        "jobs": [
            {"name": "train", "priority": 4, "gpus": 2, "steps": 5},
            {"name": "minor", "priority": 1, "gpus": 1, "steps": 1},
            {"name": "huge", "priority": 9, "gpus": 4, "steps": 1},
            {"name": "tomorrow", "priority": 9, "gpus": 1, "steps": 1, "release_step": 2},
        ],
    });
    let expected = json!({
        "version": 1, "name": null, "policy": "horizon", "planning_ms": null,
        "objective": 12.0, "value": 12.0, "utilization": 1.0, "unmet_gpu_steps": 0,
        "jobs": [{"name": "train", "start_step": 0, "gpus": {"a": [0, 1]}}],
        "unplaced": [
            {"name": "minor", "reason": "no-room"},
            {"name": "huge", "reason": "never-fits"},
            {"name": "tomorrow", "reason": "not-released"},
        ],
        "services": [{"name": "chat", "gpus": [{"b": [0]}, {"b": [0]}]}],
    });
    assert_eq!(untimed(with(&problem.to_string()).json("plan p.json")), expected);
}

#[test]
fn the_terminal_gets_a_table_a_timeline_and_the_figures_with_no_colour_in_a_pipe() {
    let (text, _) = changed("\"embed\"", "\"\\u001b[2J\"").run("plan p.json");
    for part in ["running  gpu1/0", "╷4h", "pretrain━━", "chat░░", "placed 6 of 6 jobs", "Utilization 85.4%"]
    {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    assert!(!text.contains('\x1b'));
}

#[test]
fn lending_beats_reserving_the_peak() {
    let folder = with(EXAMPLE);
    let policies = ["--policy fifo", "--policy backfill", "--effort 0", "--policy horizon"];
    let objectives = policies.map(|flag| folder.json(&format!("plan p.json {flag}"))["objective"].as_f64().unwrap());
    assert!(objectives.is_sorted() && objectives[1] < objectives[2], "{objectives:?}");
}

#[test]
fn a_file_saved_on_windows_gives_the_same_plan() {
    let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(untimed(with(&saved).json("plan p.json")), untimed(with(EXAMPLE).json("plan p.json")));
}

#[test]
fn a_mistake_names_its_line_and_field() {
    let mistakes = [
        ("\"version\": 1", "\"version\": 2", "line 2, version: this Slotwise reads only version 1"),
        ("\"horizon_steps\": 12", "\"horizon_steps\": 0", "line 5, horizon_steps: must be from 1 to 1008, not 0"),
        ("0.94", "94", "line 6, decay: must be above 0 and at most 1"),
        ("\"gpus\": 8", "\"gpus\": 65", "line 8, nodes[0].gpus: must be from 1 to 64"),
        ("{\"name\": \"gpu1\", \"gpus\": 8}", "", "line 8, nodes: a problem has from 1 to 65536 nodes, not 0"),
        ("2, 1, 1]", "2, 1]", "line 10, services[0].demand: has 11 numbers, and needs one for each of 12 steps"),
        ("{\"gpu1\": [7]}", "{\"gpu2\": [7]}", "line 10, services[0].holds: no node is named \"gpu2\""),
        ("[7]", "[8]", "line 10, services[0].holds: node \"gpu1\" has GPUs 0 to 7, and no GPU 8"),
        ("[0]", "[7]", "line 13, jobs[0].holds: GPU 7 of node \"gpu1\" is already held by \"chat\""),
        ("[0]", "[0, 1]", "line 13, jobs[0].holds: lists 2 GPUs for a job of 1"),
        ("[0]}", "[0]}, \"release_step\": 1", "line 13, jobs[0].release_step: must be 0"),
        ("\"holds\": {\"gpu1\": [0]}", "\"hold\": {}", "line 13, jobs[0].hold: unknown field `hold`"),
        ("\"steps\": 9", "\"steps\": 9, \"holds\": {\"gpu1\": [2, 4]}", "line 14, jobs[1].holds: a job's GPUs must be"),
        ("\"steps\": 9", "\"steps\": 0", "line 14, jobs[1].steps: must be from 1"),
        ("\"priority\": 7", "\"priority\": -7", "line 14, jobs[1].priority: must be from 0"),
        ("\"eval\"", "\"embed\"", "line 16, jobs[3].name: \"embed\" is also the name of jobs[0]"),
    ];
    for (from, to, message) in mistakes {
        changed(from, to).assert_refuses("plan p.json", &format!("p.json, {message}"));
    }
}

#[test]
fn an_effort_out_of_range_is_refused() {
    for effort in ["-1", "NaN", "1001", "high"] {
        with(EXAMPLE).assert_refuses(&format!("plan p.json --effort {effort}"), "a number from 0 to 1000");
    }
}

#[test]
fn the_model_is_exported_but_never_over_the_problem() {
    let folder = with(EXAMPLE);
    folder.run("plan p.json --export-model model.lp");
    let model = folder.read("model.lp");
    assert!(model.contains("\nMaximize\n") && model.contains(" start_5_2\n") && model.ends_with("\nEnd\n"));
    assert!(!model.contains("start_5_1\n"), "the job is released at step 2");
    folder.assert_refuses("plan p.json --export-model ./p.json", "that is the problem itself");
    assert_eq!(folder.read("p.json"), EXAMPLE);
}
