import json
from functools import cache

from rienda.core.placeholder import PLACEHOLDER
from rienda.policy.pii import Pii
from rienda.privacy.detector import Detector
from rienda.privacy.masker import Masker
from rienda.testing import Reply


@cache
def detector(names=True):
    return Detector(Pii(entities={"PERSON": names}).chosen())


def found(text, names=True):
    """(type, text) of what is masked by default."""
    return [(span.type, text[span.start : span.end]) for span in Masker(detector(names), b"key").spans(text)]


def sent(provider, index=-1):
    """A request as the provider got it, with no character escaped."""
    return json.dumps(provider.received[index].body, ensure_ascii=False)


def placeholders(text):
    return [each[0] for each in PLACEHOLDER.finditer(text)]


def echo(received):
    return Reply(received.last_text)


def answer_of(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]
