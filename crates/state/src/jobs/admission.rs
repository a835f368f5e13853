//! Taking a job in, or refusing it at once.

use std::sync::Arc;

use slotwise_model::{
    ArrayTask, ClusterName, Clusters, Contract, Digest, Environment, Image, JobId, JobSpec, JobState, OutputNames,
    Program, Role, Runs, Shape, Span, UserName, planted,
};

use crate::{Array, Author, EventKind, HoldReason, Job, Origin, Outcome, Refusal, State, Submission, refusal::require};

const NAME_BYTES_MAX: usize = 256;
/// Of GPU types, of clusters, and of mounts.
pub(crate) const CHOICES_MAX: usize = 64;
const LABEL_BYTES_MAX: usize = 8 << 10;
const KEY_BYTES_MAX: usize = 256;
/// Of the command and the environment together. Linux itself takes no more than 128 KiB in any one string.
const PROGRAM_BYTES_MAX: usize = 512 << 10;

impl State {
    pub(crate) fn submit(&mut self, author: &Author, submission: &Submission) -> Result<JobId, Refusal> {
        let Submission { key, spec, environment } = submission;
        let owner = author.name();
        let key = key.as_ref().filter(|_| !planted::Bug::KeysAreIgnored.is_planted());
        let key_digest = key.map(|key| Digest::of([owner.as_str(), key]));
        if let Some(&id) = key_digest.and_then(|key_digest| self.idempotency_keys.get(&key_digest)) {
            let differs = self.members(id).into_iter().flatten().next().is_some_and(|job| match job.is_changed {
                true => job.spec.program != spec.program,
                false => job.spec_at_least_size() != *spec,
            });
            return if differs { Err(Refusal::KeyReused(id)) } else { Ok(id) };
        }

        let key_bytes = key.map_or(1, String::len);
        require((1..=KEY_BYTES_MAX).contains(&key_bytes), "idempotency key", "use 1 to 256 bytes")?;
        require(!spec.program.command.is_empty(), "command", "it is empty: name a program to run")?;
        check_program(&spec.program, environment)?;
        check_terms(spec)?;
        self.check_notify(&spec.notify)?;
        let label_bytes: usize = spec.labels.iter().map(|(name, value)| name.len() + value.len() + 1).sum();
        require(label_bytes <= LABEL_BYTES_MAX, "labels", "use at most 8 KiB in all")?;
        self.check_dependencies(spec)?;
        let clusters = self.resolve_clusters(&owner, &spec.clusters)?;
        self.check_fit(&spec.shape, &clusters)?;
        self.check_membership(author, spec.budget.as_ref())?;
        self.check_time_limit(spec.contract.time_limit)?;
        self.check_free_grace(spec)?;
        let (jobs, capped_by) =
            (spec.array.as_ref().map_or(1, |array| array.tasks()), self.capping_budget_of(&owner, spec));
        let is_shared = self.footprint(&owner).unfinished.has_environment(environment.digest());
        self.check_footprint(&owner, jobs, spec.bytes() + if is_shared { 0 } else { environment.bytes() })?;
        self.check_caps(&owner, spec.budget.as_ref().or(capped_by.as_ref()), spec, jobs)?;

        let id = self.add_job(owner.clone(), Origin::Submitted, spec.clone(), environment, clusters);
        self.job_mut(id).capped_by = capped_by;
        self.record(EventKind::Submitted(id));
        if spec.held {
            self.hold_for(author, id, HoldReason::Note(String::new()));
        }
        if spec.array.is_some() {
            self.make_array(id);
        }
        self.await_dependencies(id, spec);
        spec.start_time.into_iter().for_each(|time| self.await_start_time(id, time.of(self.now)));
        self.unfinished(id).into_iter().for_each(|id| self.enqueue(id));
        if let Some(key_digest) = key_digest {
            self.remember_key(owner, key_digest, id);
        }
        Ok(id)
    }

    pub(crate) fn add_job(
        &mut self,
        owner: UserName,
        origin: Origin,
        spec: JobSpec,
        environment: &Arc<Environment>,
        clusters: Vec<ClusterName>,
    ) -> JobId {
        self.jobs_made += 1;
        let (id, digest) = (JobId(self.jobs_made), environment.digest());
        self.environments.entry(digest).or_insert_with(|| (environment.clone(), 0)).1 += 1;
        let job = Job {
            id,
            owner,
            origin,
            priority: spec.priority,
            spec: Arc::new(spec),
            task: None,
            hold: None,
            dropped: None,
            environment: digest,
            clusters,
            protection_cap: None,
            state: JobState::Pending,
            submitted_at: self.now,
            queued_at: self.now,
            ended_at: None,
            attempts: Vec::new(),
            retried_after: 0,
            capped_by: None,
            is_changed: false,
        };
        self.footprints.add_unfinished(&job, &self.environments[&digest].0);
        self.jobs.insert(id, Arc::new(job));
        id
    }

    /// Replaces a new job with its tasks.
    fn make_array(&mut self, id: JobId) {
        let model = self.jobs.remove(&id).expect("it has just been added");
        let spec = model.spec.array.as_ref().expect("it is an array");
        let tasks = spec.tasks() as u32;
        self.arrays.insert(id, Array::new(id, tasks, spec.cap));
        self.environments[&model.environment].1 += u64::from(tasks) - 1;
        for index in spec.indexes() {
            self.jobs_made += 1;
            let task =
                Job { id: JobId(self.jobs_made), task: Some(ArrayTask { array: id, index }), ..Job::clone(&model) };
            self.footprints.add_unfinished(&task, &self.environments[&task.environment].0);
            self.jobs.insert(task.id, Arc::new(task));
        }
        self.footprints.remove_unfinished(&model);
    }

    /// A copy of the state in which a waiting job had asked otherwise, to plan on. Unset if that could never fit.
    pub fn supposing(&self, id: JobId, change: impl FnOnce(&mut Job)) -> Option<Self> {
        let mut supposed = self.clone();
        change(supposed.job_mut(id));
        supposed.reservations.remove(&id);
        let job = &supposed.jobs[&id];
        self.check_fit(&job.spec.shape, &job.clusters).is_ok().then_some(supposed)
    }

    pub(crate) fn protect(&mut self, author: &Author, id: JobId, up_to: Span) -> Result<Outcome, Refusal> {
        author.require(Role::Operator, "lengthen a job's protection")?;
        let state = self.job(id)?.state;
        if state.has_ended() {
            return Err(Refusal::WrongState { job: id, state });
        }
        self.job_mut(id).protection_cap = Some(up_to);
        assert!(!planted::Bug::ProtectingPanics.is_planted(), "a planted bug");
        self.rules_revision = self.revision;
        let protection = self.protection(&self.jobs[&id]);
        if let Some(current) = self.jobs[&id].current().map(|attempt| attempt.id) {
            let attempt = self.attempt_mut(current);
            attempt.protected_until = attempt.protected_until.max(attempt.started_at + protection);
        }
        Ok(Outcome::Done)
    }

    pub(crate) fn resolve_clusters(&self, user: &UserName, asked: &Clusters) -> Result<Vec<ClusterName>, Refusal> {
        let named = match asked {
            Clusters::Default => self.policy.cluster_of(user).cloned().into_iter().collect(),
            Clusters::Any => Vec::new(),
            Clusters::Named(named) => named.clone(),
        };
        require(named.len() <= CHOICES_MAX, "clusters", format_args!("name at most {CHOICES_MAX}, or `any`"))?;
        named.iter().try_for_each(|name| self.check_cluster(name))?;
        Ok(named)
    }
}

/// An environment is checked before it is sealed, and passed over afterwards.
pub fn check_program(program: &Program, environment: &Environment) -> Result<(), Refusal> {
    let (is_sealed, empty) = (environment.ciphertext().is_some(), Environment::default());
    let environment = if is_sealed { &empty } else { environment };
    let variables = environment.0.iter().flat_map(|(name, value)| [name, value]);
    let files = program.output.iter().chain(&program.error);
    let strings = || program.command.iter().chain([&program.folder]).chain(files.clone()).chain(variables.clone());
    let too_large = "with its environment it is over 512 KiB: move the bulk into a file";
    require(strings().map(|text| text.len() + 1).sum::<usize>() <= PROGRAM_BYTES_MAX, "command", too_large)?;
    require(!strings().any(|text| text.contains('\0')), "command", "it or its environment has a NUL character")?;
    files.clone().try_for_each(|pattern| OutputNames::check(pattern)).map_err(|bad| Refusal::invalid("output", bad))?;
    let bad_name = environment.0.keys().find(|name| name.is_empty() || name.contains('='));
    require(bad_name.is_none(), "env", format_args!("{bad_name:?} cannot name a variable: it is empty or has `=`"))?;
    if let Some(Image { name, mounts }) = &program.image {
        let is_reference = name.len() <= 512
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-/:@".contains(c));
        require(is_reference, "image", "write it like registry.example.com/team/trainer:1.2")?;
        let is_path = |path: &String| path.starts_with('/') && path.len() <= 4096;
        require(mounts.len() <= CHOICES_MAX && mounts.iter().all(is_path), "mounts", "give up to 64 absolute paths")?;
    }
    if let Some(name) = &program.script {
        let is_file_name =
            (1..=255).contains(&name.len()) && !name.contains(['/', '\0']) && name != "." && name != "..";
        require(is_file_name, "script", "its name has to be a file's, with no folder")?;
        require(is_sealed || environment.0.contains_key(Program::SCRIPT_VARIABLE), "script", "its text is missing")?;
    }
    require(program.folder.starts_with('/'), "folder", "give an absolute path")
}

/// All that `update` can make wrong.
pub(crate) fn check_terms(spec: &JobSpec) -> Result<(), Refusal> {
    require(spec.name.len() <= NAME_BYTES_MAX, "name", "use at most 256 bytes")?;
    check_contract(&spec.contract)?;
    let Some(range) = spec.flexible else { return check_combinations(spec) };
    require(range.least < range.most, "max_nodes", "it is below `nodes`")?;
    require(spec.contract.resumable, "nodes", "a gang is restarted to change its size, so a range needs --resumable")?;
    check_combinations(&JobSpec { shape: Shape { nodes: range.most, ..spec.shape.clone() }, ..spec.clone() })
}

fn check_combinations(JobSpec { program, shape, array, contract, .. }: &JobSpec) -> Result<(), Refusal> {
    let (is_gang, is_once) = (shape.nodes > 1, program.runs != Runs::OnEveryNode);
    require(
        !(is_gang && is_once && program.image.is_some()),
        "image",
        "on several nodes, give it to each step instead",
    )?;
    require(
        !program.overwrite || !is_gang || is_once,
        "overwrite",
        "the ranks of a gang would empty each other's output",
    )?;
    let runs_once = array.is_none() && !contract.resumable && contract.retries == 0 && !program.pty;
    let alone = "`at-submitter` goes with none of `array`, `resumable`, `retries`, `pty` and `image`";
    require(program.runs != Runs::AtSubmitter || (runs_once && program.image.is_none()), "runs", alone)?;
    let has_files = program.output.is_some() || program.split_stderr;
    let is_plain = shape.nodes == 1 && array.is_none() && program.image.is_none() && !has_files;
    require(!program.pty || is_plain, "pty", "it goes with none of --nodes, --array, --image, --output and --error")
}

fn check_contract(contract: &Contract) -> Result<(), Refusal> {
    require(
        contract.retries <= Contract::RETRIES_MAX,
        "retries",
        format_args!("the most is {}", Contract::RETRIES_MAX),
    )?;
    let most = format_args!("the most is {}", Contract::RETRIES_MAX);
    require(contract.continuations <= Contract::RETRIES_MAX, "continuations", most)?;
    require(contract.continuations == 0 || contract.resumable, "continuations", "they need --resumable")?;
    if let Some(warning) = contract.warning {
        let has_room = warning.before < contract.time_limit && contract.time_limit < Span::FOREVER;
        require(has_room, "signal", format_args!("it needs a --time-limit of more than {}", warning.before))?;
    }
    require(contract.time_limit > Span::ZERO, "time limit", "it is 0: give a longer one, or `never`")?;
    require(contract.progress_timeout != Some(Span::ZERO), "progress timeout", "it is 0: give a longer one")?;
    require(contract.grace <= Contract::GRACE_MAX, "grace", format_args!("the longest is {}", Contract::GRACE_MAX))
}
