use tidewire_core::consumer::Failure;

/// An async closure or function that takes an `A` and returns `Result<(), Failure>`.
///
/// It is cloned for each call, as in axum. So it can move what it captured into its future, and
/// what it captures should be cheap to clone: put shared state in an `Arc`.
pub trait Handler<A, Fut>: FnOnce(A) -> Fut + Clone + Send + Sync + 'static {}

impl<F: FnOnce(A) -> Fut + Clone + Send + Sync + 'static, A, Fut> Handler<A, Fut> for F {}

/// A [`Handler`] of two arguments.
pub trait HandlerWith<A, B, Fut>: FnOnce(A, B) -> Fut + Clone + Send + Sync + 'static {}

impl<F: FnOnce(A, B) -> Fut + Clone + Send + Sync + 'static, A, B, Fut> HandlerWith<A, B, Fut>
    for F
{
}

/// The future that a handler returns.
pub trait HandlerFuture: Future<Output = Result<(), Failure>> + Send + 'static {}

impl<Fut: Future<Output = Result<(), Failure>> + Send + 'static> HandlerFuture for Fut {}
