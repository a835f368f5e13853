use crate::folder::Folder;

const WORKLOAD: &str = "jobs = \"jobs.csv\"\nend = \"4h\"\n\n[[nodes]]\ncount = 2\ngpus = 8\n";
const JOBS: &str = "id,submit,gpus,duration,time_limit\na,0,8,3600,3600\nb,0,16,3600,3600\nc,60,4,1800,1800\n";

fn folder(workload: &str, jobs: &str) -> Folder {
    Folder::with(&[("w.toml", workload), ("jobs.csv", jobs)])
}

#[test]
fn the_policies_are_set_side_by_side() {
    let folder = folder(WORKLOAD, JOBS);
    let json = folder.json("simulate w.toml --compare --policy FIFO --schedule out.csv");
    assert_eq!((&json["policy"], &json["longest_wait_s"]), (&"fifo".into(), &7140.into()));
    assert_eq!(
        (&json["compared"][0]["policy"], &json["compared"][0]["longest_wait_s"]),
        (&"horizon".into(), &3600.into())
    );
    assert!(folder.read("out.csv").ends_with("c,1,0,0 1 2 3,7200,9000,finished\n"));
    assert!(folder.run("simulate w.toml --compare").0.replace(' ', "").contains("FIGUREHORIZONTUNEDBACKFILLFIFO"));
}

#[test]
fn a_trace_as_a_spreadsheet_saves_it_gives_the_same_figures() {
    let saved = format!("\u{feff}Our jobs\r\n\r\n{}", JOBS.to_uppercase().replace(',', ";").replace('\n', "\r\n"));
    assert_eq!(folder(WORKLOAD, &saved).json("simulate w.toml"), folder(WORKLOAD, JOBS).json("simulate w.toml"));
}

#[test]
fn the_report_stands_alone_and_keeps_text_as_text() {
    let folder = Folder::with(&[("<b>&.toml", WORKLOAD), ("jobs.csv", JOBS)]);
    folder.run("simulate <b>&.toml --compare --report r.html");
    let page = folder.read("r.html");
    assert!(page.contains("<h1>&lt;b&gt;&amp;</h1>") && !page.contains("<script") && !page.contains("://"));
    assert_eq!(page.matches("<svg").count(), 8);
}

#[test]
fn a_mistake_names_its_file_line_and_field() {
    let budgets = format!("{WORKLOAD}[[budgets]]\nname = \"ml\"\nshare = 1\n");
    for (workload, jobs, cause) in [
        (WORKLOAD.replace("8", "65"), JOBS.into(), "w.toml, line 6, nodes[0].gpus: a node has 1 to 64 GPUs"),
        (WORKLOAD.replace("4h", "0"), JOBS.into(), "w.toml, line 2, end"),
        (format!("measure_from = \"5h\"\n{WORKLOAD}"), JOBS.into(), "line 1, measure_from"),
        (format!("version = 2\n{WORKLOAD}"), JOBS.into(), "reads only version 1"),
        (format!("{WORKLOAD}[policy]\nlookback = \"0\"\n"), JOBS.into(), "line 8, policy.lookback"),
        (budgets.replace("= 1\n", "= -1\n"), JOBS.into(), "line 7, budgets[0]"),
        (format!("{WORKLOAD}[[services]]\nname = \"s\"\nmax_replicas = 1\n"), JOBS.into(), "services[0].demand"),
        (WORKLOAD.into(), JOBS.replace(",16,", ",24,"), "jobs.csv, line 3, gpus: 24 GPUs fit neither"),
        (budgets, "id,submit,gpus,duration,budget\na,0,1,5,lm\n".into(), "line 2, budget: there is no budget \"lm\""),
    ] {
        folder(&workload, &jobs).assert_refuses("simulate w.toml", cause);
    }
}

#[test]
fn an_output_never_replaces_an_input_or_the_other_output() {
    let folder = folder(WORKLOAD, JOBS);
    folder.assert_refuses("simulate w.toml --schedule ./jobs.csv", "one of the workload's own files");
    folder.assert_refuses("simulate w.toml --schedule out --report ./out", "different files");
    folder.assert_refuses("simulate w.toml --report missing/r.html", "cannot write missing/r.html");
    assert_eq!(folder.read("jobs.csv"), JOBS);
}
