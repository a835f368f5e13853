//! From the text of a replica's Prometheus metrics to the requests that it carries.

use std::{collections::BTreeMap, time::Duration};

use slotwise_model::{Preset, Scrape};
use slotwise_protocol::Load;

/// Remembers the last reading of the counter of finished requests.
#[derive(Default)]
pub(crate) struct LoadReader {
    finished: Option<(Duration, f64)>,
}

impl LoadReader {
    /// Requests running and waiting. Counting the queue matters: completions flatten when a replica is saturated.
    ///
    /// There is no reading while a rate has only one sample, as after the counter was reset.
    pub fn read(&mut self, scrape: &Scrape, metrics: &str, at: Duration) -> Option<Load> {
        self.try_read(scrape, metrics, at).transpose()
    }

    fn try_read(&mut self, scrape: &Scrape, metrics: &str, at: Duration) -> Result<Option<f64>, String> {
        // A metric that the owner has named is added up over all its labels, whatever the server.
        let total =
            |name: &str, named: &Option<String>| total(metrics, name, scrape.preset.filter(|_| named.is_none()));
        let waiting = scrape.waiting().map_or(Ok(0.0), |name| total(name, &scrape.waiting))?;
        let running = match (scrape.running(), scrape.finished().zip(scrape.request_time)) {
            (Some(name), _) => Some(total(name, &scrape.running)?),
            // Little's law: requests in progress are their rate times their length.
            (None, Some((name, request_time))) => {
                let count = total(name, &scrape.finished)?;
                let last = self.finished.replace((at, count)).filter(|&(then, before)| then < at && before <= count);
                last.map(|(then, before)| (count - before) / (at - then).as_secs_f64() * request_time.as_secs_f64())
            }
            (None, None) => Some(0.0),
        };
        Ok(running.map(|running| running + waiting))
    }
}

/// The requests that a metric counts, each of them once.
fn total(metrics: &str, name: &str, preset: Option<Preset>) -> Result<f64, String> {
    let mut groups = BTreeMap::<_, Vec<f64>>::new();
    for rest in metrics.lines().filter_map(|line| line.strip_prefix(name)) {
        // A label's value may hold braces, but nothing after the labels does.
        let parts = if rest.starts_with('{') {
            rest.rsplit_once('}')
        } else {
            rest.strip_prefix([' ', '\t']).map(|rest| ("", rest))
        };
        let Some((labels, rest)) = parts else { continue };
        let value = rest.split_whitespace().next().and_then(|value| value.parse::<f64>().ok());
        let value = value.filter(|value| value.is_finite() && *value >= 0.0);
        let group = match preset {
            Some(Preset::Sglang) => label(labels, "dp_rank"),
            Some(Preset::Triton) => label(labels, "model"),
            _ => None,
        };
        groups
            .entry(group)
            .or_default()
            .push(value.ok_or_else(|| format!("the metric {name} is not a count of requests"))?);
    }
    // TGI's appear with its first request.
    let is_unused = preset == Some(Preset::Tgi) && (metrics.trim().is_empty() || metrics.contains("tgi_"));
    if groups.is_empty() && !is_unused {
        return Err(format!("its metrics have no {name}: check `scrape.preset`, and that the server's metrics are on"));
    }
    let (most, groups) = (|most: f64, value: f64| most.max(value), groups.into_values());
    Ok(match preset {
        // The ranks that share a copy of the model each report its requests, and again by priority.
        Some(Preset::Sglang) => groups.map(|values| values.into_iter().fold(0.0, most)).sum(),
        // A request to an ensemble succeeds at each of its models, though it waits at one at a time.
        Some(Preset::Triton) if name.ends_with("success") => groups.map(|values| values.iter().sum()).fold(0.0, most),
        _ => groups.flatten().fold(0.0, |sum, value| sum + value),
    })
}

fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    labels.split(['{', ',']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use slotwise_model::Span;

    use super::*;

    fn scrape(preset: Preset) -> Scrape {
        Scrape { request_time: Some(Span::from_secs(2)), ..Scrape::of(preset, 8.0) }
    }

    fn read_once(preset: Preset, metrics: &str) -> Option<Load> {
        LoadReader::default().read(&scrape(preset), metrics, Duration::ZERO)
    }

    #[test]
    fn a_saturated_replica_counts_its_queue_under_every_preset() {
        let vllm = "# TYPE vllm:num_requests_running gauge\n\
            vllm:num_requests_running{engine=\"0\",model_name=\"a} b\"} 5.0\n\
            vllm:num_requests_running{engine=\"1\"} 3e0 1700000000\n\
            vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 40\n\
            vllm:num_requests_waiting{engine=\"0\"} 40\n";
        assert_eq!(read_once(Preset::Vllm, vllm), Some(Ok(48.0)));
        assert_eq!(read_once(Preset::Sglang, "sglang:num_running_reqs 8\nsglang:num_queue_reqs 40"), Some(Ok(48.0)));
        assert_eq!(read_once(Preset::Tgi, "tgi_batch_current_size 8\r\ntgi_queue_size 40\r\n"), Some(Ok(48.0)));
    }

    /// With the labels of SGLang 1.0.1's `metrics_collector.py`: two copies of the model, each on two ranks.
    #[test]
    fn sglang_counts_a_request_once_over_ranks_and_priorities() {
        let mut metrics = String::new();
        for (name, priority, count) in
            [("running", "", 5), ("running", "0", 3), ("running", "9", 2), ("queue", "", 1), ("queue", "0", 1)]
        {
            for (dp, tp) in [(0, 0), (0, 1), (1, 2), (1, 3)] {
                metrics +=
                    &format!("sglang:num_{name}_reqs{{dp_rank=\"{dp}\",engine_type=\"unified\",model_name=\"m\",");
                metrics +=
                    &format!("moe_ep_rank=\"0\",pp_rank=\"0\",priority=\"{priority}\",tp_rank=\"{tp}\"}} {count}.0\n");
            }
        }
        assert_eq!(read_once(Preset::Sglang, &metrics), Some(Ok(12.0)));
    }

    #[test]
    fn triton_counts_a_request_once_over_an_ensembles_models_unless_told_to_add_them() {
        let metrics = |count: u32| {
            let models = ["ensemble", "preprocessing", "tensorrt_llm"]
                .map(|model| format!("{{model=\"{model}\",version=\"1\"}}"));
            models
                .map(|labels| {
                    format!(
                        "nv_inference_pending_request_count{labels} 0\nnv_inference_request_success{labels} {count}\n"
                    )
                })
                .concat()
        };
        let named = Scrape { finished: Some("nv_inference_request_success".into()), ..scrape(Preset::Triton) };
        for (scrape, requests) in [(scrape(Preset::Triton), 20.0), (named, 60.0)] {
            let mut reader = LoadReader::default();
            reader.read(&scrape, &metrics(0), Duration::ZERO);
            assert_eq!(reader.read(&scrape, &metrics(10), Duration::from_secs(1)), Some(Ok(requests)));
        }
    }

    #[test]
    fn tgi_has_no_load_before_its_first_request() {
        assert_eq!(read_once(Preset::Tgi, "\n"), Some(Ok(0.0)));
        assert_eq!(read_once(Preset::Tgi, "tgi_queue_size 1"), Some(Ok(1.0)));
    }

    #[test]
    fn a_metric_that_is_absent_or_no_number_is_an_error_not_zero() {
        let error = |metrics| read_once(Preset::Tgi, metrics).unwrap().unwrap_err();
        assert!(error("vllm:num_requests_waiting 1").contains("no tgi_queue_size"));
        assert!(error("tgi_queue_size NaN\ntgi_batch_current_size 1").contains("tgi_queue_size is not a count"));
    }

    #[test]
    fn a_counter_that_resets_gives_no_reading_and_no_negative_rate() {
        let mut reader = LoadReader::default();
        let readings = [(0, 100), (1, 110), (2, 4), (3, 7)].map(|(secs, count)| {
            let metrics = format!("nv_inference_pending_request_count 1\nnv_inference_request_success {count}");
            reader.read(&scrape(Preset::Triton), &metrics, Duration::from_secs(secs))
        });
        assert_eq!(readings, [None, Some(Ok(21.0)), None, Some(Ok(7.0))]);
    }
}
