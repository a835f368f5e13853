//! The planner: a greedy plan, improved first by counts of GPUs alone and then on the GPUs themselves.

use std::{cmp::Reverse, rc::Rc};

use fastrand::Rng;

use super::{
    Plan, Problem,
    draft::{Claim, Detail, Draft},
    fit::{Bias, fit},
    instance::{Instance, Seat},
    services::{Holdings, Moving, Router},
};

/// How much work a search may do. It is counted, never timed, so the same problem and effort give the same plan.
///
/// A unit takes about 10 ns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Effort(pub u64);

impl Effort {
    /// The greedy plan alone.
    pub const NONE: Self = Self(0);

    /// Enough to come within about 1% of the best plan.
    pub fn default_for(problem: &Problem) -> Self {
        Self((problem.gpus() as u64 * 9_000).clamp(144_000, 30_000_000))
    }
}

pub fn search(problem: &Problem, effort: Effort) -> Plan {
    let instance = Instance::new(problem);
    let mut router = Router::new(&instance);
    let alone = router.route(&instance.fixed, |step| instance.capacity[step], Moving::Eagerly);
    let alone = Rc::new(alone.expect("no job starts on a service's GPU before any is seated"));
    let empty = |detail| Draft::new(&instance, detail, Rc::clone(&alone));
    let order = instance.by_weight();

    let mut draft = empty(Detail::Gpus);
    resume(&mut draft, &order);
    draft.fill(order.iter().copied());
    if effort > Effort::NONE && !order.is_empty() {
        let rough_effort = (effort.0 as f64 * 0.3) as u64;
        let mut rough = empty(Detail::Counts);
        rough.fill(order.iter().copied());
        let rough = Annealer::new(rough, &mut router, &alone).run(rough_effort, 0.3);
        let mut realized = empty(Detail::Gpus);
        realize(&mut realized, &rough.seats);
        realized.fill(order.iter().copied());
        if realized.value > draft.value {
            draft = realized;
        }
        draft = Annealer::new(draft, &mut router, &alone).run(effort.0 - rough_effort, 0.3);
    }

    // The search moves services eagerly, but a replica that moves has to warm up again: find the calmest routing that
    // serves as much.
    let free: Vec<usize> = (0..instance.steps).map(|step| problem.gpus() - draft.busy.count_at(step)).collect();
    let calm = [0, 1, 2, 4, 8, instance.steps].into_iter().find_map(|steps| {
        let holdings = router.route(&draft.busy, |step| free[step], Moving::Within(steps))?;
        (holdings.cost <= draft.services.cost).then_some(holdings)
    });
    instance.plan(&draft.seats, &calm.as_ref().unwrap_or(&draft.services).each)
}

/// Seats tasks where the last plan had them, if that is still possible.
fn resume(draft: &mut Draft, order: &[usize]) {
    let instance = draft.instance;
    for &index in order {
        let task = &instance.tasks[index];
        let Some(previous) = &instance.problem.jobs[task.job].previous else { continue };
        let Some(gpus) = instance.layout.pack(&previous.gpus) else { continue };
        if !(task.release..instance.steps).contains(&previous.start) {
            continue;
        }
        let (start, stay) = (previous.start, instance.stay(task, previous.start));
        let open = |word: usize| {
            let had = gpus.iter().find(|piece| piece.word == word).map_or(0, |piece| piece.bits);
            if had == 0 {
                return 0;
            }
            let taken = draft.busy.ever(word, stay.clone()) | draft.services.all.ever(word, stay.clone());
            had & instance.pool(task.pool)[word] & !taken
        };
        if let Some(gpus) = fit(&instance.layout, task.shape, Bias::default(), open) {
            draft.seat(index, Seat { start, gpus });
        }
    }
}

/// Finds GPUs for a schedule that only counted them. The widest tasks go first, while the cluster is still in one piece.
fn realize(draft: &mut Draft, rough: &[Option<Seat>]) {
    let tasks = &draft.instance.tasks;
    let mut starts: Vec<_> =
        rough.iter().enumerate().filter_map(|(index, seat)| Some((index, seat.as_ref()?.start))).collect();
    let node = draft.instance.layout.largest_node;
    starts.sort_by_key(|&(index, start)| (Reverse(tasks[index].gpus.min(node)), start, Reverse(tasks[index].steps)));
    for (index, start) in starts {
        if let Some(seat) = draft.earliest(index, start, Bias::default(), Claim::Nothing)
            && seat.start == start
        {
            draft.seat(index, seat);
        }
    }
}

struct Annealer<'a, 'r> {
    draft: Draft<'a>,
    router: &'r mut Router<'a>,
    alone: &'r Holdings,
    reserved: Vec<i32>,
    rng: Rng,
    deck: Vec<usize>,
    /// The tasks that the present move may change, and the seats that they had.
    touched: Vec<(usize, Option<Seat>)>,
    queue: Vec<(f64, usize)>,
}

impl<'a, 'r> Annealer<'a, 'r> {
    fn new(draft: Draft<'a>, router: &'r mut Router<'a>, alone: &'r Holdings) -> Self {
        let reserved = (0..draft.instance.steps).map(|step| alone.all.count_at(step) as i32).collect();
        let deck = (0..draft.seats.len()).collect();
        Self { draft, router, alone, reserved, rng: Rng::with_seed(0), deck, touched: vec![], queue: vec![] }
    }

    fn run(mut self, effort: u64, heat: f64) -> Draft<'a> {
        let instance = self.draft.instance;
        let mut values: Vec<f64> = instance.tasks.iter().map(|task| instance.value(task, task.release)).collect();
        values.sort_by(f64::total_cmp);
        let heat = heat * values[values.len() / 2];
        self.draft.work = 0;
        let mut best = self.draft.clone();
        let mut changed = Vec::new();
        while self.draft.work < effort {
            let left = 1.0 - self.draft.work as f64 / effort as f64;
            let luck = self.rng.f64();
            let floor = self.draft.objective() - heat * left * luck * luck - 1e-9;
            self.ruin_and_recreate();
            if !self.settle(floor) {
                self.undo();
                continue;
            }
            changed.extend(self.touched.iter().map(|(index, _)| *index));
            if self.draft.objective() > best.objective() + 1e-9 {
                changed.iter().for_each(|&index| drop(best.unseat(index)));
                for index in changed.drain(..) {
                    if let (Some(seat), None) = (&self.draft.seats[index], &best.seats[index]) {
                        best.seat(index, seat.clone());
                    }
                }
                best.services = Rc::clone(&self.draft.services);
            } else if changed.len() > 4 * self.deck.len() {
                changed.sort_unstable();
                changed.dedup();
            }
        }
        best
    }

    fn ruin_and_recreate(&mut self) {
        let (instance, rng, draft) = (self.draft.instance, &mut self.rng, &mut self.draft);
        let count = self.deck.len();
        self.touched.clear();
        self.deck.swap(0, rng.usize(..count));
        let anchor = self.deck[0];
        let task = &instance.tasks[anchor];
        let latest = draft.seats[anchor].as_ref().map_or(instance.steps - 1, |seat| seat.start);
        let start = if rng.f64() < 0.3 {
            latest
        } else if rng.f64() < 0.8 {
            rng.usize(task.release..=latest)
        } else {
            rng.usize(task.release..instance.steps)
        };
        let stay = instance.stay(task, start);
        let old = draft.seats[anchor].as_ref().map_or(stay.clone(), |seat| instance.stay(task, seat.start));
        self.touched.push((anchor, draft.unseat(anchor)));
        let forced = rng.f64() < 0.5;
        let overdraft =
            if forced && draft.detail == Detail::Gpus && rng.f64() < 0.03 { rng.usize(1..=task.gpus) } else { 0 };
        let needed = task.gpus as i32 - overdraft as i32;
        let mut short = forced && draft.spare[stay.clone()].iter().any(|&spare| spare < needed);
        let mut extra = rng.usize(1..=5);
        let mut guests = 4;
        let near = stay.start.min(old.start)..stay.end.max(old.end) + 1;
        for drawn in 1..count.min(300) {
            if !short && extra == 0 && (guests == 0 || drawn > 24) {
                break;
            }
            draft.work += 1;
            self.deck.swap(drawn, rng.usize(drawn..count));
            let index = self.deck[drawn];
            let Some(seat) = &draft.seats[index] else {
                if guests > 0 {
                    guests -= 1;
                    self.touched.push((index, None));
                }
                continue;
            };
            let other = instance.stay(&instance.tasks[index], seat.start);
            if short && (other.start.max(stay.start)..other.end.min(stay.end)).any(|step| draft.spare[step] < needed) {
                self.touched.push((index, draft.unseat(index)));
                short = draft.spare[stay.clone()].iter().any(|&spare| spare < needed);
            } else if extra > 0 && other.start < near.end && near.start <= other.end {
                self.touched.push((index, draft.unseat(index)));
                extra -= 1;
            }
        }

        self.queue.clear();
        let noise = 0.6;
        self.queue.extend(
            self.touched.iter().map(|&(index, _)| (instance.tasks[index].weight * (1.0 - noise * rng.f64()), index)),
        );
        self.queue[usize::from(forced)..].sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let word = self.touched[0]
            .1
            .as_ref()
            .and_then(|seat| seat.gpus.first())
            .map_or_else(|| rng.usize(..instance.words()), |piece| piece.word);
        for &(_, index) in &self.queue {
            let bias = Bias { word, downward: rng.f64() < 0.3 };
            let pushed = forced && index == anchor;
            let claim = Claim::Displace { overdraft: if pushed { overdraft } else { 0 } };
            let from = if pushed && rng.f64() < 0.3 { start } else { 0 };
            draft.work += 3;
            if let Some(seat) = draft.earliest(index, from, bias, claim) {
                draft.seat(index, seat);
            }
        }
    }

    /// Reroutes the services if the move calls for it, and says whether the result is worth `floor`.
    fn settle(&mut self, floor: f64) -> bool {
        let (instance, draft) = (self.draft.instance, &mut self.draft);
        if draft.value - self.alone.cost < floor {
            return false;
        }
        if draft.detail == Detail::Counts {
            return true;
        }
        let displaced = self.touched.iter().any(|&(index, _)| {
            draft.seats[index].as_ref().is_some_and(|seat| {
                draft.services.all.touches(&seat.gpus, instance.stay(&instance.tasks[index], seat.start))
            })
        });
        if displaced || draft.services.cost > self.alone.cost {
            draft.work += (instance.steps * (2 + 2 * instance.words()) * instance.problem.services.len()) as u64;
            let free = |step: usize| (draft.spare[step] + self.reserved[step]) as usize;
            match self.router.route(&draft.busy, free, Moving::Eagerly) {
                Some(holdings) if draft.value - holdings.cost >= floor => draft.services = Rc::new(holdings),
                _ if displaced => return false,
                _ => {}
            }
        }
        draft.objective() >= floor
    }

    fn undo(&mut self) {
        for (index, _) in &self.touched {
            self.draft.unseat(*index);
        }
        for (index, seat) in self.touched.drain(..) {
            if let Some(seat) = seat {
                self.draft.seat(index, seat);
            }
        }
    }
}
