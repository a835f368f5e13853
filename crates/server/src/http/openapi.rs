//! The OpenAPI description. aide reads it off the handlers' own signatures, so it cannot drift from them.

use aide::{
    OperationInput, OperationOutput,
    axum::ApiRouter,
    generate::{self, GenContext},
    openapi::{OpenApi, Operation, ReferenceOr, SecurityScheme},
    transform::TransformOperation,
};
use axum::{Json, Router, extract::Query};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use slotwise_api::Problem;

use crate::http::{
    body::Body,
    caller::{Caller, Known, Leading},
    context::Context,
    endpoints::{Only, Polled},
    error::ApiError,
};

const TOKEN: &str = "token";

pub(crate) fn describe(routes: fn() -> ApiRouter<Context>) -> (Router<Context>, OpenApi) {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "#/components/schemas/".into());
    // A set takes a name twice.
    let settings =
        settings.with_transform(RecursiveTransform(|schema: &mut Schema| drop(schema.remove("uniqueItems"))));
    generate::in_context(|context| context.schema = settings.into_generator());
    let bearer = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    let mut description = OpenApi::default();
    let router = routes().finish_api_with(&mut description, |api| {
        api.title("Slotwise").version(env!("CARGO_PKG_VERSION")).security_scheme(TOKEN, bearer)
    });
    let paths = &mut description.paths.as_mut().expect("there are routes").paths;
    *paths = paths.drain(..).map(|(path, item)| (path.replace('*', ""), item)).collect();
    for (path, item) in paths {
        let ReferenceOr::Item(item) = item else { continue };
        for (method, operation) in [("get", &mut item.get), ("post", &mut item.post), ("delete", &mut item.delete)] {
            let words = path.split(['/', '.', '-', '{', '}']).filter(|word| !["", "v1"].contains(word));
            let id = words.fold(method.to_string(), |id, word| id + "_" + word);
            operation.iter_mut().for_each(|operation| operation.operation_id = Some(id.clone()));
        }
    }
    (router, description)
}

/// A route's summary, and the errors that any route may give.
pub(crate) fn about(summary: &'static str) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| {
        operation
            .summary(summary)
            .response_with::<307, Json<Problem>, _>(|it| it.description("Ask the leader, at `Location`"))
            .response_range_with::<4, Json<Problem>, _>(|it| it.description("Refused, and nothing changed"))
            .response_with::<502, Json<Problem>, _>(|it| {
                it.description("The job's node, or the provider of logins, does not answer")
            })
            .response_with::<503, Json<Problem>, _>(|it| {
                it.description("There is no working leader. A write may or may not have happened: send it again")
            })
    }
}

impl OperationInput for Leading {}

impl OperationInput for Known {
    fn operation_input(_: &mut GenContext, operation: &mut Operation) {
        operation.security.push([(TOKEN.into(), Vec::new())].into());
    }
}

impl OperationInput for Caller {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Known::operation_input(context, operation);
    }
}

impl OperationInput for Polled {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        <(Known, Query<Only>)>::operation_input(context, operation);
    }
}

impl<T: JsonSchema> OperationInput for Body<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
    }
}

impl OperationOutput for ApiError {
    type Inner = Problem;
}
