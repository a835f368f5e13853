//! What Traefik is told.

use std::{collections::BTreeMap, net::SocketAddr};

use serde_json::{Map, Value, json};
use slotwise_api::Endpoint;
use slotwise_model::ServiceName;

pub type Endpoints = BTreeMap<ServiceName, Vec<Endpoint>>;

pub const BODY_BYTES_MAX: usize = 32 << 20;
/// No service has such a name, so no caller of the gateway reaches it.
pub const PATH: &str = "/-/routes";

pub fn flags(listen: SocketAddr, own: SocketAddr) -> Vec<String> {
    vec![
        format!("--entryPoints.services.address={listen}"),
        "--entryPoints.services.transport.lifeCycle.graceTimeOut=10m".into(),
        format!("--providers.http.endpoint=http://{own}{PATH}"),
        "--providers.http.pollInterval=250ms".into(),
        "--providers.providersThrottleDuration=10ms".into(),
        "--serversTransport.forwardingTimeouts.dialTimeout=2s".into(),
        // A server may close a connection as its stream ends, which fails a request that has just been sent on it.
        "--serversTransport.maxIdleConnsPerHost=-1".into(),
        "--global.checkNewVersion=false".into(),
        "--log.noColor=true".into(),
    ]
}

/// A service's requests go to the less busy of two of its replicas or, if it has none, to the waiting room at `own`.
pub fn of(endpoints: &Endpoints, own: SocketAddr) -> Value {
    let (mut routers, mut services) = (Map::new(), Map::new());
    // Traefik tries a POST again only if no replica has begun to read it. Naming a status makes it read the whole request
    // first. Otherwise it cuts about one stream in a hundred, when the answer begins before it has seen the request's end.
    let middlewares = json!({
        "strip": { "stripPrefixRegex": { "regex": ["^/[^/]+"] } },
        "retry": { "retry": { "attempts": 4, "status": ["503"], "maxRequestBodyBytes": BODY_BYTES_MAX } },
    });
    for (name, replicas) in endpoints {
        // Traefik gives some of a name's characters a meaning.
        let key = String::from_iter(name.as_str().bytes().map(|byte| match byte {
            byte if byte.is_ascii_lowercase() || byte.is_ascii_digit() => char::from(byte).to_string(),
            byte => format!("-{byte:02x}"),
        }));
        let mut router = json!({ "rule": format!("PathPrefix(`/{name}/`)"), "service": key });
        let mut addresses: Vec<_> = replicas.iter().map(|replica| replica.address.clone()).collect();
        if addresses.is_empty() {
            addresses.push(own.to_string());
        } else {
            router["middlewares"] = json!(["strip", "retry"]);
        }
        let servers = Value::from_iter(addresses.iter().map(|address| json!({ "url": format!("http://{address}") })));
        routers.insert(key.clone(), router);
        services.insert(key, json!({ "loadBalancer": { "strategy": "p2c", "servers": servers } }));
    }
    if endpoints.is_empty() {
        json!({})
    } else {
        json!({ "http": { "routers": routers, "services": services, "middlewares": middlewares } })
    }
}
