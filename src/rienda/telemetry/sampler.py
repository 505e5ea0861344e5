"""Draws the sample of masked text for the weekly review. Each of a day's calls has the same chance."""

from random import random

from rienda.core.cashier import Booked
from rienda.services import Services
from rienda.store.rollups import DAY
from rienda.store.samples import Sample, Samples
from rienda.telemetry.tally import is_trial

MAX_CHARACTERS = 2000


class Sampler:
    def __init__(self, services: Services) -> None:
        self._services, self._samples = services, Samples(services.database, services.secret)
        self._day, self._lot_to_beat = 0.0, 1.0

    def __call__(self, booked: Booked) -> None:
        receipt, call, lot = booked.settled.receipts[-1], booked.call, random()
        if receipt.at // DAY > self._day:
            self._day, self._lot_to_beat = receipt.at // DAY, 1.0
        # Only what went to a provider is sure to have passed masking.
        if lot >= self._lot_to_beat or not call or not receipt.provider or not call.request.items:
            return
        if receipt.attempt == 1 and not call.exiting and not is_trial(receipt):
            message = call.request.wire.message(call.request.items[-1])
            text = "\n".join([*[result.text for result in message.results], message.text]).strip()
            if text:
                sample = Sample(receipt.at, receipt.run_id, message.role, text[:MAX_CHARACTERS])
                self._services.spawn(self._offer(sample, lot))

    async def _offer(self, sample: Sample, lot: float) -> None:
        highest = await self._samples.offer(sample, lot, self._services.policy.telemetry.review_sample)
        if sample.at // DAY == self._day:
            self._lot_to_beat = highest
