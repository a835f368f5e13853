//! A service's demand right now, from what is pushed and what is scraped.
//!
//! A signal that is missing is never taken for zero, since the planner would lend the service's GPUs away.

use std::collections::{BTreeMap, VecDeque};

use slotwise_consensus::Unavailable;
use slotwise_model::{AttemptId, ServiceSpec, Span, Timestamp};
use slotwise_protocol::Load;
use slotwise_state::{Command, Service, State};

use crate::leader::leadership::Leadership;

/// Agents scrape and report every second.
const READING_LASTS: Span = Span::from_secs(5);
/// Requests in flight are noisy, so scraped demand is their peak over this long, or over a step if that is less.
const PEAK_WINDOW: Span = Span::from_secs(15);
const PUSH_LASTS_MIN: Span = Span::from_secs(30);
/// Of one replica. Once that is up, its own metrics say whether more are needed.
const WOKEN_LOAD: f64 = 0.25;
/// A step's stored peak is raised only by this factor or more, which thins the log.
const NOTABLE_RISE: f32 = 1.05;

#[derive(Debug, Default)]
pub(crate) struct Signals {
    pushed: Option<(Timestamp, f64)>,
    /// When a gateway last held a request for want of a replica.
    woken_at: Option<Timestamp>,
    /// Each level of demand that no later one has reached, with when it was last seen.
    peaks: VecDeque<(Timestamp, f64)>,
    loads: BTreeMap<AttemptId, (Timestamp, Load)>,
    /// When each replica began to serve. Those that did at the first look are taken to have done so for long.
    serving_since: Option<BTreeMap<AttemptId, Timestamp>>,
    scraped: VecDeque<(Timestamp, f64)>,
    /// Why a replica could not be scraped.
    pub error: Option<String>,
}

impl Signals {
    pub fn push(&mut self, now: Timestamp, gpus: f64) {
        self.pushed = Some((now, gpus));
    }

    pub fn wake(&mut self, now: Timestamp) {
        self.woken_at = Some(now);
    }

    /// The highest `demand` of the last `delay`, which is what replicas are kept for.
    pub fn recent_peak(&mut self, demand: f64, delay: Span, now: Timestamp) -> f64 {
        self.peaks.retain(|&(at, gpus)| gpus > demand && now.since(at) < delay);
        self.peaks.push_back((now, demand));
        self.peaks[0].1
    }

    pub fn take_load(&mut self, now: Timestamp, replica: AttemptId, load: Load) {
        self.loads.insert(replica, (now, load));
    }

    /// In GPUs. `serving` are the replicas on the endpoint list: a reading from any other is ignored.
    /// A service that has scaled to zero `is_asleep`: nothing can be scraped, and a request would wake it.
    pub fn demand(
        &mut self,
        spec: &ServiceSpec,
        serving: &[AttemptId],
        is_asleep: bool,
        now: Timestamp,
    ) -> Option<f64> {
        let push_lasts = (spec.history_step() + spec.history_step()).max(PUSH_LASTS_MIN);
        let pushed = self.pushed.filter(|&(at, _)| now.since(at) <= push_lasts).map(|(_, gpus)| gpus);
        let is_woken = self.woken_at.is_some_and(|at| now.since(at) <= PEAK_WINDOW);
        let woken = is_woken.then(|| WOKEN_LOAD * f64::from(spec.replica_gpus()));
        let asleep = (is_asleep && spec.scrape.is_some()).then_some(0.0);
        [pushed, woken, asleep, self.scraped(spec, serving, now)].into_iter().flatten().reduce(f64::max)
    }

    fn scraped(&mut self, spec: &ServiceSpec, serving: &[AttemptId], now: Timestamp) -> Option<f64> {
        self.loads.retain(|replica, (at, _)| serving.contains(replica) && now.since(*at) <= READING_LASTS);
        let failure = |(replica, (_, load)): (&AttemptId, &(_, Load))| {
            Some(format!("job {}: {}", replica.job, load.as_ref().err()?))
        };
        self.error = self.loads.iter().find_map(failure);
        let counted = serving.len() - self.count_newcomers(serving, now);
        let readings: Vec<f64> = self.loads.values().filter_map(|(_, load)| load.clone().ok()).collect();
        let scrape = spec.scrape.as_ref().filter(|_| !readings.is_empty())?;

        // Replicas that were not read are taken to be as busy as the rest, and demand does not fall meanwhile.
        let requests = readings.iter().sum::<f64>() / readings.len() as f64 * counted as f64;
        let floor = self.scraped.back().filter(|_| readings.len() < serving.len()).map_or(0.0, |&(_, gpus)| gpus);
        let gpus = requests / scrape.requests_per_replica * f64::from(spec.replica_gpus());
        self.scraped.push_back((now, gpus.max(floor)));
        self.scraped.retain(|&(at, _)| now.since(at) <= PEAK_WINDOW.min(spec.history_step()));
        self.scraped.iter().map(|&(_, gpus)| gpus).reduce(f64::max)
    }

    /// Replicas that have only just begun to serve, and have not been read yet. They carry nothing so far.
    fn count_newcomers(&mut self, serving: &[AttemptId], now: Timestamp) -> usize {
        let before = self.serving_since.take();
        let since = |replica| before.as_ref().map_or(Timestamp::EPOCH, |known| *known.get(replica).unwrap_or(&now));
        let all = self.serving_since.insert(serving.iter().map(|replica| (*replica, since(replica))).collect());
        all.iter().filter(|&(replica, &at)| now.since(at) <= READING_LASTS && !self.loads.contains_key(replica)).count()
    }
}

/// A service's ready replicas that have not been told to stop, and are not on trial.
pub(crate) fn serving(state: &State, service: &Service) -> Vec<AttemptId> {
    let attempts = state.replicas_of(service).filter(|job| !state.is_on_trial(job)).filter_map(|job| job.current());
    attempts.filter(|attempt| attempt.ready && attempt.stop.is_none()).map(|attempt| attempt.id).collect()
}

pub(crate) fn serving_gpus(state: &State, service: &Service) -> f64 {
    serving(state, service)
        .into_iter()
        .filter_map(|id| state.attempt(id))
        .map(|attempt| f64::from(attempt.gpus()))
        .sum()
}

impl Leadership {
    /// Puts the present demand into the service's history, if it adds to what is there.
    pub async fn remember_demand(&self, service: &Service, gpus: f32) -> Result<(), Unavailable> {
        let now = self.now();
        let stored = service.history.get(&service.step_of(now));
        if stored.is_none_or(|&peak| gpus > peak * NOTABLE_RISE) {
            let command = Command::RecordDemand { service: service.spec.name.clone(), samples: vec![(now, gpus)] };
            self.propose(command).await.map(drop)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use slotwise_model::{JobId, Preset, Scrape};

    use super::*;

    const REPLICAS: [AttemptId; 2] = [AttemptId { job: JobId(1), number: 1 }, AttemptId { job: JobId(2), number: 1 }];

    fn spec() -> ServiceSpec {
        let scrape = Some(Scrape::of(Preset::Vllm, 10.0));
        ServiceSpec { scrape, gpus_per_replica: 2, ..ServiceSpec::new("chat".parse().unwrap(), 8) }
    }

    /// The demand after a reading from each replica, a minute later than the last.
    fn after(signals: &mut Signals, minute: i64, loads: [Load; 2]) -> Option<f64> {
        let now = Timestamp::from_secs(minute * 60);
        REPLICAS.into_iter().zip(loads).for_each(|(replica, load)| signals.take_load(now, replica, load));
        signals.demand(&spec(), &REPLICAS, false, now)
    }

    #[test]
    fn scrapes_that_fail_at_the_peak_lower_nothing_and_show_why() {
        let (mut signals, failed) = (Signals::default(), || Err("timed out".to_string()));
        assert_eq!(after(&mut signals, 0, [Ok(30.0), Ok(20.0)]), Some(10.0));
        assert_eq!(after(&mut signals, 1, [Ok(1.0), failed()]), Some(10.0));
        assert_eq!(after(&mut signals, 2, [Ok(40.0), failed()]), Some(16.0));
        assert_eq!(after(&mut signals, 3, [failed(), failed()]), None);
        assert_eq!(signals.error.as_deref(), Some("job 1: timed out"));
    }

    #[test]
    fn a_replica_that_has_just_come_up_adds_no_demand() {
        let mut signals = Signals::default();
        let demands = [(60, 1), (61, 2), (70, 2)].map(|(at, serving)| {
            signals.take_load(Timestamp::from_secs(at), REPLICAS[0], Ok(30.0));
            signals.demand(&spec(), &REPLICAS[..serving], false, Timestamp::from_secs(at))
        });
        assert_eq!(demands, [Some(6.0), Some(6.0), Some(12.0)]);
    }

    #[test]
    fn a_peak_is_kept_for_the_delay_and_no_longer() {
        let mut signals = Signals::default();
        let demands = [(0, 8.0), (1, 3.0), (2, 1.0), (3, 1.0), (4, 1.0), (5, 9.0)];
        let kept = demands.map(|(at, gpus)| signals.recent_peak(gpus, Span::from_secs(3), Timestamp::from_secs(at)));
        assert_eq!(kept, [8.0, 8.0, 8.0, 3.0, 1.0, 9.0]);
    }

    #[test]
    fn no_traffic_is_zero_and_no_readings_are_not() {
        let mut signals = Signals::default();
        assert_eq!(after(&mut signals, 0, [Ok(0.0), Ok(0.0)]), Some(0.0));
        assert_eq!(signals.demand(&spec(), &REPLICAS, false, Timestamp::from_secs(6)), None);
    }

    #[test]
    fn a_removed_replicas_last_sample_is_ignored() {
        let (mut signals, now) = (Signals::default(), Timestamp::EPOCH);
        signals.take_load(now, REPLICAS[0], Ok(5.0));
        signals.take_load(now, REPLICAS[1], Ok(500.0));
        assert_eq!(signals.demand(&spec(), &REPLICAS[..1], false, now), Some(1.0));
    }

    #[test]
    fn pushed_demand_holds_for_two_steps_and_is_then_missing() {
        let mut signals = Signals::default();
        signals.push(Timestamp::EPOCH, 3.0);
        let at = |signals: &mut Signals, minutes: i64| {
            signals.demand(&spec(), &[], false, Timestamp::from_secs(minutes * 60))
        };
        assert_eq!([at(&mut signals, 20), at(&mut signals, 21)], [Some(3.0), None]);
    }
}
