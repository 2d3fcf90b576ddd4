//! Checking and writing receipts. A store that fails or hangs admits the delivery.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{OptionFuture, join};
use tidewire_core::{
    Error, ErrorKind,
    receiver::{Envelope, ReceiptStore},
};

use super::{
    Namespace, ReceiptOperation,
    claims::{Claim, Claims},
    diagnostics::Diagnostics,
    outcome::timed_out,
};
use crate::engine::{panic, within};

pub(super) struct Receipts {
    pub(super) store: Arc<dyn ReceiptStore>,
    pub(super) namespace: Namespace,
    pub(super) timeout: Duration,
    pub(super) diagnostics: Diagnostics,
    pub(super) claims: Claims,
}

/// The receipts that one request stands to earn, which no copy can work on meanwhile.
#[derive(Default)]
pub(super) struct Turn<'a> {
    token: Option<Receipt<'a>>,
    id: Option<Receipt<'a>>,
}

struct Receipt<'a> {
    receipts: &'a Receipts,
    claim: Claim<'a>,
    lifetime: Option<Duration>,
}

impl Receipts {
    /// Waits for earlier copies. Every request takes its token before its id, so none can deadlock.
    pub(super) async fn turn(&self, envelope: &Envelope, with_id: bool) -> Turn<'_> {
        let mut turn = Turn::default();
        if let Some(token) = &envelope.token {
            let key = self.namespace.token_key(&token.value);
            turn.token = Some(self.claim(key, Some(token.lifetime)).await);
        }
        if with_id && !envelope.id.is_empty() {
            turn.id = Some(self.claim(self.namespace.key(&envelope.id), self.namespace.ttl).await);
        }
        turn
    }

    async fn claim(&self, key: String, lifetime: Option<Duration>) -> Receipt<'_> {
        Receipt { receipts: self, claim: self.claims.take(key.into()).await, lifetime }
    }

    async fn attempt<T>(
        &self,
        operation: ReceiptOperation,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let error = match within(self.timeout, pin!(panic::catch(call))).await {
            Some(Ok(Ok(value))) => return Some(value),
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => Error::caused(ErrorKind::Unavailable, "the receipt store", panic),
            None => timed_out("the receipt store", self.timeout),
        };
        self.diagnostics.receipt_failed(operation, &error);
        None
    }
}

impl Turn<'_> {
    /// Whether the id or the token has been answered with 200 before.
    pub(super) async fn is_duplicate(&mut self) -> bool {
        let [token, id] = [&mut self.token, &mut self.id]
            .map(|receipt| OptionFuture::from(receipt.as_mut().map(Receipt::check)));
        let (token, id) = join(token, id).await;
        token == Some(true) || id == Some(true)
    }

    /// Records a 200. That spends the token whatever became of the event, since a token left unspent
    /// would still authenticate a forged one.
    pub(super) async fn record(&mut self, accepted: bool) {
        let [token, id] = [self.token.as_mut(), self.id.as_mut().filter(|_| accepted)]
            .map(|receipt| OptionFuture::from(receipt.map(Receipt::write)));
        join(token, id).await;
    }
}

impl Receipt<'_> {
    async fn check(&mut self) -> bool {
        if !self.claim.is_spent() {
            let call = async { self.receipts.store.contains(self.claim.key()).await };
            if self.receipts.attempt(ReceiptOperation::Check, call).await == Some(true) {
                self.claim.spend();
            }
        }
        self.claim.is_spent()
    }

    async fn write(&mut self) {
        if !self.claim.is_spent() {
            self.claim.spend();
            let call = async { self.receipts.store.insert(self.claim.key(), self.lifetime).await };
            self.receipts.attempt(ReceiptOperation::Write, call).await;
        }
    }
}
