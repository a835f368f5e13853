use slotwise_files::sacct::{self, SlurmJob};
use slotwise_model::Span;

use crate::{assert_refused, source};

const EXPORT: &str = "\
JobID|JobName|Submit|Eligible|Start|Elapsed|Timelimit|AllocTRES|State
7|\"big|2026-03-01T00:00:00|2026-03-01T01:00:00|2026-03-01T02:00:00|1-00:00:30|2-00:00:00|gres/gpu:a100=16,gres/gpu=16,gres/gpumem=9,node=2|COMPLETED
7.batch|batch|2026-03-01T02:00:00|2026-03-01T02:00:00|2026-03-01T02:00:00|1-00:00:30||gres/gpu=8,node=1|COMPLETED
8_[1-9]|sweep|2026-03-01T03:00:00|Unknown|None|00:00:00|UNLIMITED||PENDING
9.0|python|2026-03-01T04:00:00|Unknown|2026-03-01T04:00:00|10:00||gres/gpu:a100=1,gres/gpu:h100=2|COMPLETED
9.1|python|2026-03-01T04:20:00|Unknown|2026-03-01T04:20:00|10:00||gres/gpu=1|RUNNING
";

fn jobs(text: &str) -> Vec<SlurmJob> {
    sacct::parse(&source(text)).unwrap()
}

#[test]
fn a_job_is_its_own_row_or_else_the_span_of_its_steps() {
    let [whole, pending, stepped] = &jobs(EXPORT)[..] else { panic!() };
    assert_eq!((whole.gpus, whole.nodes, whole.elapsed), (16, 2, Span::from_secs(86_430)));
    assert_eq!((whole.start, whole.time_limit), (Some(whole.eligible + Span::from_hours(1)), Some(Span::from_days(2))));
    assert_eq!((pending.start, pending.time_limit), (None, None));
    assert_eq!((stepped.id.as_str(), stepped.gpus, stepped.elapsed), ("9", 3, Span::from_mins(30)));
    assert!(stepped.is_running && stepped.from_steps && !whole.from_steps);
}

#[test]
fn an_export_reads_the_same_however_it_was_made() {
    let quoted =
        EXPORT.lines().map(|line| format!("\"{}\"\n", line.replace('"', "\"\"").replace('|', "\",\""))).collect();
    let raw_limit = EXPORT.replace("Timelimit", "TimelimitRaw").replace("2-00:00:00", "2880");
    let epoch = EXPORT.replace("2026-03-01T01:00:00", "1772326800");
    for text in [
        EXPORT.replace('|', "|#"),
        EXPORT.replace('\n', "|\r\n"),
        EXPORT.repeat(2),
        EXPORT.replace("\n7|", "\n7.0|"),
        quoted,
        raw_limit,
        epoch,
    ] {
        assert_eq!(jobs(&text), jobs(EXPORT), "{text}");
    }
}

#[test]
fn a_name_may_hold_the_delimiter() {
    assert_eq!(jobs(&EXPORT.replace("sweep", "a|b"))[1].name.as_deref(), Some("a|b"));
}

#[test]
fn a_mistake_names_its_line_and_the_cure() {
    for (from, to, message) in [
        ("|", "   ", "f, line 1: the columns have no delimiter: export with `sacct"),
        ("JobID", "Id", "f: no header names JobID"),
        ("Elapsed", "Length", "f, line 1: there is no column `ElapsedRaw` or `Elapsed` or `End`"),
        ("|RUNNING", "", "f, line 6: 8 fields under a header of 9"),
        ("2-00:00:00", "2 days", "f, line 2, Timelimit: \"2 days\" is not a time"),
    ] {
        assert_refused(sacct::parse(&source(&EXPORT.replace(from, to))), message);
    }
}
