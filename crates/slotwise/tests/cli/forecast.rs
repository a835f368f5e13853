use std::process::Stdio;

use crate::folder::Folder;

/// Hourly demand that is 10 more than the hour of the day.
fn history(hours: u32, time: impl Fn(u32) -> String) -> Folder {
    let rows: String = (0..hours).map(|hour| format!("{},{}\n", time(hour), 10 + hour % 24)).collect();
    Folder::with(&[("h.csv", &format!("time,gpus\n{rows}"))])
}

#[test]
fn the_next_day_is_written_as_the_history_is() {
    let dated = history(9 * 24, |hour| format!("2026-03-{:02} {:02}:30", 1 + hour / 24, hour % 24));
    let expected: String = (0..24).map(|hour| format!("2026-03-10T{hour:02}:30:00Z,{0},{0}\n", 10 + hour)).collect();
    assert_eq!(dated.run("forecast h.csv"), (format!("time,p50,p95\n{expected}"), String::new()));
    assert!(dated.run("forecast h.csv --plot").0.contains("█▒"));
}

#[test]
fn rows_that_come_a_little_late_keep_their_step() {
    let late = history(9 * 24, |hour| (hour * 3600 + u32::from(hour % 5 == 1)).to_string());
    let score = late.json("forecast h.csv --backtest");
    assert_eq!((&score["error"], &score["days"]), (&0.0.into(), &5.into()));
}

#[test]
fn a_short_history_says_how_little_it_knows() {
    let short = history(5, |hour| (hour * 3600).to_string());
    assert_eq!(short.json("forecast h.csv")["knowledge"], "cold");
    short.assert_refuses("forecast h.csv --backtest", "give a longer history");
    history(9, |hour| format!("46082.{hour}")).assert_refuses("forecast h.csv", "format them as dates");
}

#[test]
fn a_reader_that_leaves_early_ends_the_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = history(9 * 24, |hour| (hour * 3600).to_string());
    let output = folder.command("forecast h.csv").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
