//! GPUs down the page and time across it. A cluster too large for a row per GPU folds into rows of nodes.

use std::{
    fmt::Write,
    io::{self, IsTerminal},
    ops::Range,
};

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::terminal::safe;

/// With a short node name, this fits in 80 columns.
const COLUMNS_MAX: u64 = 72;
const UNFOLDED_GPUS_MAX: usize = 64;
const FOLDED_ROWS_MAX: usize = 32;
const ROW_NAME_WIDTH_MAX: usize = 24;
/// The least distance between two marks of the axis, in columns.
const MARK_GAP: u64 = 12;

const JOB_COLOURS: [AnsiColor; 4] = [AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Blue, AnsiColor::Magenta];
const SERVICE_COLOUR: AnsiColor = AnsiColor::Cyan;
const FILL_LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Job,
    Service,
}

/// A job or service of one [`Timeline`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Workload(usize);

/// Time is in ticks, of any length, from 0.
pub struct Timeline {
    ticks: u64,
    columns: u64,
    rows: Vec<Row>,
    /// The row of each node's first GPU.
    first_rows: Vec<usize>,
    folded: bool,
    workloads: Vec<(String, Kind)>,
}

struct Row {
    name: String,
    gpus: usize,
    cells: Vec<Cell>,
}

/// Who has a row's GPUs at the moment that a column begins.
#[derive(Clone, Default)]
struct Cell {
    job_gpus: usize,
    service_gpus: usize,
    first: Option<Workload>,
    shared: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Idle,
    Owned(Workload),
    MostlyServices,
    Filled { eighths: usize },
}

impl Timeline {
    /// `nodes` are names and GPU counts.
    pub fn new(nodes: &[(&str, usize)], ticks: u64) -> Self {
        let ticks = ticks.max(1);
        let columns = if ticks <= COLUMNS_MAX { COLUMNS_MAX / ticks * ticks } else { COLUMNS_MAX };
        let row = |name, gpus| Row { name, gpus, cells: vec![Cell::default(); columns as usize] };
        let short = |name: &str| tail(&safe(name), ROW_NAME_WIDTH_MAX);
        let folded = nodes.iter().map(|(_, gpus)| gpus).sum::<usize>() > UNFOLDED_GPUS_MAX;
        let (mut rows, mut first_rows) = (Vec::new(), Vec::new());
        for group in nodes.chunks(if folded { nodes.len().div_ceil(FOLDED_ROWS_MAX) } else { 1 }) {
            first_rows.extend(group.iter().map(|_| rows.len()));
            let (first, gpus) = (short(group[0].0), group.iter().map(|(_, gpus)| gpus).sum());
            match group {
                _ if !folded => rows.extend((0..gpus).map(|gpu| row(format!("{first}/{gpu}"), 1))),
                [_, .., (last, _)] => rows.push(row(format!("{first}…{}", short(last)), gpus)),
                _ => rows.push(row(first, gpus)),
            }
        }
        Self { ticks, columns, rows, first_rows, folded, workloads: Vec::new() }
    }

    pub fn workload(&mut self, name: &str, kind: Kind) -> Workload {
        self.workloads.push((safe(name).into_owned(), kind));
        Workload(self.workloads.len() - 1)
    }

    /// Gives a workload some GPUs of a node. Time past the end is cut off.
    pub fn draw(&mut self, workload: Workload, node: usize, gpus: impl IntoIterator<Item = usize>, time: Range<u64>) {
        let column = |tick: u64| (tick.min(self.ticks) * self.columns).div_ceil(self.ticks) as usize;
        let columns = column(time.start.min(time.end))..column(time.end);
        for gpu in gpus {
            let row = self.first_rows[node] + if self.folded { 0 } else { gpu };
            for cell in &mut self.rows[row].cells[columns.clone()] {
                cell.shared |= *cell.first.get_or_insert(workload) != workload;
                match self.workloads[workload.0].1 {
                    Kind::Job => cell.job_gpus += 1,
                    Kind::Service => cell.service_gpus += 1,
                }
            }
        }
    }

    /// The picture for stdout, in colour if that is a terminal. `mark` words a tick for the axis.
    pub fn for_stdout(&self, mark: impl Fn(u64) -> String) -> String {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        self.render(mark, io::stdout().is_terminal() && !unwanted)
    }

    fn render(&self, mark: impl Fn(u64) -> String, colour: bool) -> String {
        let margin = self.rows.iter().map(|row| row.name.width()).max().unwrap_or(0) + 1;
        let mut out = " ".repeat(margin) + &self.axis(mark) + "\n";
        for row in &self.rows {
            out += &row.name;
            out += &" ".repeat(margin - row.name.width());
            let looks: Vec<Look> = row.cells.iter().map(|cell| cell.look(row.gpus)).collect();
            for run in looks.chunk_by(PartialEq::eq) {
                let (text, style) = self.paint(run[0], run.len());
                let style = if colour { style } else { Style::new() };
                write!(out, "{style}{text}{style:#}").expect("a string takes any text");
            }
            out.push('\n');
        }
        let shared = if self.folded { "   ▂▅█ several jobs, by how full the row is" } else { "" };
        out + &format!("{:margin$}━ job   ░ service   · idle{shared}\n", "")
    }

    fn axis(&self, mark: impl Fn(u64) -> String) -> String {
        let mut axis = String::new();
        for tick in (0..self.ticks).step_by((MARK_GAP * self.ticks).div_ceil(self.columns) as usize) {
            if let Some(gap) = ((tick * self.columns).div_ceil(self.ticks) as usize).checked_sub(axis.width()) {
                axis += &format!("{:gap$}╷{}", "", mark(tick));
            }
        }
        axis
    }

    fn paint(&self, look: Look, width: usize) -> (String, Style) {
        let filled =
            |text: String, fill: char, width: usize| text.clone() + &fill.to_string().repeat(width - text.width());
        match look {
            Look::Idle => ("·".repeat(width), Style::new().dimmed()),
            Look::MostlyServices => ("░".repeat(width), SERVICE_COLOUR.on_default()),
            Look::Filled { eighths } => {
                (FILL_LEVELS[eighths - 1].to_string().repeat(width), JOB_COLOURS[0].on_default())
            }
            Look::Owned(Workload(index)) => match &self.workloads[index] {
                (name, Kind::Service) => (filled(tail(name, width - 1), '░', width), SERVICE_COLOUR.on_default()),
                // The half-length stroke parts a job from the next.
                (name, Kind::Job) => (
                    filled(tail(name, width - 1), '━', width - 1) + "╸",
                    JOB_COLOURS[index % JOB_COLOURS.len()].on_default(),
                ),
            },
        }
    }
}

impl Cell {
    fn look(&self, gpus: usize) -> Look {
        let busy = self.job_gpus + self.service_gpus;
        match self.first {
            None => Look::Idle,
            Some(workload) if !self.shared && busy >= gpus => Look::Owned(workload),
            _ if self.service_gpus > self.job_gpus => Look::MostlyServices,
            _ => Look::Filled { eighths: (busy * 8 / gpus).clamp(1, 8) },
        }
    }
}

/// As much of a name's end as fits, since names like `train-17` differ there.
fn tail(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    let ellipsis = if width > 3 { "…" } else { "" };
    let mut used = ellipsis.width();
    let fitting = name.char_indices().rev().take_while(|(_, c)| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    let kept = fitting.last().map_or("", |(at, _)| &name[at..]);
    // Some sequences, such as emoji, are wider than the sum of their characters.
    if ellipsis.width() + kept.width() <= width { format!("{ellipsis}{kept}") } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small() -> Timeline {
        let mut timeline = Timeline::new(&[("a", 2), ("b", 1)], 6);
        let (train, chat) = (timeline.workload("train", Kind::Job), timeline.workload("chat", Kind::Service));
        timeline.draw(train, 0, [0, 1], 0..2);
        timeline.draw(chat, 1, [0], 4..5);
        timeline.draw(chat, 1, [0], 5..99);
        timeline
    }

    #[test]
    fn each_gpu_has_a_row_and_each_stay_its_name() {
        let picture = small().render(|tick| format!("{tick}h"), false);
        let expected = [
            "    ╷0h         ╷1h         ╷2h         ╷3h         ╷4h         ╷5h",
            "a/0 train━━━━━━━━━━━━━━━━━━╸················································",
            "a/1 train━━━━━━━━━━━━━━━━━━╸················································",
            "b/0 ················································chat░░░░░░░░░░░░░░░░░░░░",
            "    ━ job   ░ service   · idle",
        ];
        assert_eq!(picture.lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn colour_is_there_only_when_asked_for() {
        assert!(small().render(|_| String::new(), true).contains("\x1b[32mtrain"));
    }

    #[test]
    fn a_thousand_gpus_fold_into_a_screen() {
        let names: Vec<String> = (0..128).map(|node| format!("n{node}")).collect();
        let mut timeline = Timeline::new(&names.iter().map(|name| (name.as_str(), 8)).collect::<Vec<_>>(), 24);
        let gang = timeline.workload("gang", Kind::Job);
        (0..6).for_each(|node| timeline.draw(gang, node, 0..8, 0..12));
        let picture = timeline.render(|_| String::new(), false);
        let lines: Vec<&str> = picture.lines().collect();
        assert_eq!(lines.len(), 34);
        assert!(lines[1].starts_with("n0…n3     gang━━"), "{picture}");
        assert!(lines[2].starts_with("n4…n7     ▄▄▄"), "{picture}");
    }

    #[test]
    fn any_name_keeps_the_rows_aligned_and_the_terminal_safe() {
        for name in ["", "訓練ジョブ訓練ジョブ", "\x1b[2J\n", "❤️❤️❤️❤️❤️", &"long".repeat(50)]
        {
            for ticks in [1, 24, 72, 1000] {
                let mut timeline = Timeline::new(&[(name, 2)], ticks);
                let job = timeline.workload(name, Kind::Job);
                timeline.draw(job, 0, [0], 0..2);
                let picture = timeline.render(|tick| tick.to_string(), false);
                let widths: Vec<usize> = picture.lines().map(str::width).collect();
                assert!(widths.len() == 4 && widths[1] == widths[2] && !picture.contains('\x1b'), "{picture}");
            }
        }
    }
}
