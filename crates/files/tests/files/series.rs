use slotwise_files::series::{self, Notation, Series};
use slotwise_model::{Span, Timestamp};

use crate::{assert_refused, source};

fn read(text: &str) -> Series {
    series::parse(&source(text), None).unwrap()
}

#[test]
fn gaps_are_not_zeros_and_rows_are_put_in_order() {
    let series = read("Date,2026-03-01\nnote,requests,Time\nok,3,600\nok,,0\nok,0,-600\nok,NaN,1800\nok,3,600\n");
    assert_eq!(
        series.samples().collect::<Vec<_>>(),
        [(Timestamp::from_secs(-600), 0.0), (Timestamp::from_secs(600), 3.0)]
    );
    assert_eq!((series.points.len(), series.step(), series.name.as_str()), (4, Some(Span::from_mins(10)), "requests"));
}

#[test]
fn one_clear_date_settles_the_order_of_the_others() {
    let iso = read("time,v\n2026-03-12T00:00:00Z,1\n2026-03-13T00:00:00Z,2\n");
    assert_eq!(read("time,v\n12/03/2026,1\n13/03/2026,2\n"), iso);
    assert_eq!(read("time,v\n3/12/2026 0:00,1\n3/13/2026 0:00,2\n"), iso);
    assert_eq!(read("time,v\n1773273600000,1\n1773360000000,2\n").points, iso.points);
    assert_eq!(Notation::Dates.write(iso.points[0].time), "2026-03-12T00:00:00Z");
}

#[test]
fn what_is_ambiguous_is_refused_with_the_cause() {
    for (text, message) in [
        ("time,v\n01/02/2026,1\n", "f, line 2, time: \"01/02/2026\" could have the day or the month first"),
        ("time;v\n0;1.234\n", "f, line 2, v: \"1.234\" could be thousands or a fraction"),
        ("time,v\n0,1\n0,2\n", "f, line 3, time: \"0\" has another value on line 2"),
        ("time,a,b\n0,1,2\n", "f, line 1: which of \"a, b\" holds the values?"),
        ("time,v\n0,-1\n", "f, line 2, v: \"-1\" is not between"),
        ("time,v\n0,\n", "f, line 1, v: has no values"),
        ("time,v\n", "f, line 1: there are no rows"),
        ("0,1\n600,2\n", "f: found no header"),
    ] {
        assert_refused(series::parse(&source(text), None), message);
    }
}

#[test]
fn the_time_column_is_found_by_its_name() {
    for text in ["load,Unix time\n7,60\n", "Export time,today\nresponse_time,ts\n7,60\n"] {
        assert_eq!(read(text).samples().collect::<Vec<_>>(), [(Timestamp::from_secs(60), 7.0)], "{text}");
    }
}

#[test]
fn the_caller_can_choose_among_columns() {
    assert_eq!(series::parse(&source("time,a,b\n0,1,2\n"), Some("B")).unwrap().points[0].value, Some(2.0));
}
