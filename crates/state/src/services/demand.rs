//! Recording a service's demand: what came, what is expected, and how well it was met.

use slotwise_model::{ExpectedDemand, Role, ServiceName, ServiceSpec, Timestamp};

use crate::{Author, Delivery, Outcome, Refusal, Service, State, refusal::require};

const DEMAND_GPUS_MAX: f32 = 1e7;
const EXPECTED_MAX: usize = 100;

impl State {
    pub(crate) fn record_demand(
        &mut self,
        author: &Author,
        name: &ServiceName,
        samples: &[(Timestamp, f32)],
    ) -> Result<Outcome, Refusal> {
        self.check_demand(author, name, samples)?;
        let now = self.now;
        let service = self.service_mut(name).expect("checked");

        for &(at, gpus) in samples {
            let peak = service.history.entry(service.step_of(at.min(now))).or_default();
            *peak = peak.max(gpus);
        }
        let oldest = now - ServiceSpec::history_kept(service.spec.day);
        while let Some(&(at, _)) = service.history.get_min().filter(|(at, _)| *at < oldest) {
            service.history.remove(&at);
        }
        Ok(Outcome::Done)
    }

    /// To expect none takes back what was expected.
    pub(crate) fn expect_demand(
        &mut self,
        author: &Author,
        name: &ServiceName,
        demand: ExpectedDemand,
    ) -> Result<Outcome, Refusal> {
        self.check_demand(author, name, &[(demand.from, demand.gpus)])?;
        require(
            demand.from.max(self.now) < demand.until,
            "until",
            "give a period that ends after it begins, and in the future",
        )?;
        let Service { spec, expected, .. } = &*self.services[name];
        let most = u64::from(spec.max_replicas) * u64::from(spec.replica_gpus());
        let too_many = format_args!("its max_replicas come to {most} GPUs: expect fewer, or raise that first");
        require(f64::from(demand.gpus) <= most as f64, "gpus", too_many)?;
        let stays = |other: &ExpectedDemand| {
            self.now < other.until && (other.until <= demand.from || demand.until <= other.from)
        };
        let mut expected: Vec<_> =
            expected.iter().copied().filter(stays).chain((demand.gpus > 0.0).then_some(demand)).collect();
        require(
            expected.len() <= EXPECTED_MAX,
            "from",
            format_args!("{EXPECTED_MAX} periods are expected already: join some"),
        )?;
        expected.sort_by_key(|demand| demand.from);
        self.service_mut(name).expect("checked").expected = expected;
        self.rules_revision = self.revision;
        Ok(Outcome::Done)
    }

    pub(crate) fn record_delivery(&mut self, name: &ServiceName, step: Timestamp, delivery: Delivery) -> Outcome {
        if let Some(service) = self.service_mut(name) {
            *service.deliveries.entry(step).or_default() += delivery;
            service.deliveries = service.deliveries.split(&(step - service.week())).1;
        }
        Outcome::Done
    }

    /// Whether `author` may report these samples of a service's demand.
    pub fn check_demand(
        &self,
        author: &Author,
        name: &ServiceName,
        samples: &[(Timestamp, f32)],
    ) -> Result<(), Refusal> {
        author.require_owner(&self.service(name)?.owner, Role::Operator, format_args!("service {name}"))?;
        samples.iter().try_for_each(|(_, gpus)| {
            let problem = format_args!("{gpus} is not a demand: give a number of GPUs from 0 to {DEMAND_GPUS_MAX}");
            require((0.0..=DEMAND_GPUS_MAX).contains(gpus), "gpus", problem)
        })
    }
}
