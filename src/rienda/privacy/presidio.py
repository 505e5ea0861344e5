"""Microsoft Presidio, with the user's own recognizers, as a second detector."""

from pathlib import Path
from typing import Any

import spacy
import yaml
from presidio_analyzer import AnalyzerEngine, PatternRecognizer, RecognizerRegistry, predefined_recognizers
from presidio_analyzer.nlp_engine import SpacyNlpEngine

from rienda.policy import Policy
from rienda.policy.pii import BUILT_IN
from rienda.policy.section import nearest
from rienda.privacy.view import Span

WINDOW, OVERLAP = 20_000, 400  # spaCy's memory grows with its text


def _own_recognizers(policy: Policy) -> list[Any]:
    if not (name := policy.pii.presidio.recognizers):
        return []
    place = ("pii", "presidio", "recognizers")
    try:
        listed = yaml.safe_load(policy.path(name).read_bytes())["recognizers"]
        return [PatternRecognizer.from_dict(each) for each in listed]
    except OSError as error:
        policy.fail(place, f"names a file that can't be read: {error.strerror}.")
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
        policy.fail(place, f"names a file that is not a list of Presidio's pattern `recognizers`: {error}.")


def _pipeline(policy: Policy, language: str) -> Any:
    """Presidio would download a missing model; a gateway must not."""
    if not (model := policy.pii.presidio.models.get(language)):
        return spacy.blank("xx")
    source: str | Path = model if spacy.util.is_package(model) else policy.path(model)
    try:
        return spacy.load(source, exclude=["parser"])
    except OSError:
        policy.fail(("pii", "presidio", "models", language), f"is not installed. Run: python -m spacy download {model}")


class Presidio:
    def __init__(self, policy: Policy) -> None:
        settings, own = policy.pii, _own_recognizers(policy)
        self._languages = sorted({"en", *settings.presidio.models, *[each.supported_language for each in own]})
        self._min_score = settings.presidio.min_score
        pipelines = SpacyNlpEngine([{"lang_code": each, "model_name": each} for each in self._languages])
        pipelines.nlp = {language: _pipeline(policy, language) for language in self._languages}
        registry = RecognizerRegistry(supported_languages=self._languages)
        registry.load_predefined_recognizers(self._languages, pipelines)
        # That one fetches a list of domains from the network; Rienda's own finds addresses.
        registry.remove_recognizer(predefined_recognizers.EmailRecognizer.__name__)
        for recognizer in own:
            registry.add_recognizer(recognizer)
        self._analyzer = AnalyzerEngine(registry, pipelines, supported_languages=self._languages)

        self.entities = settings.chosen(*[name for each in own for name in each.supported_entities])
        offered = {language: set(self._analyzer.get_supported_entities(language)) for language in self._languages}
        known = sorted(set(BUILT_IN).union(*offered.values()))
        for name, entity in self.entities.items():
            if name not in known and not entity.pattern:
                policy.fail(("pii", "entities", name), f"has no recognizer and no `pattern`. {nearest(name, known)}")
        self._wanted = {language: sorted(names & self.entities.keys()) for language, names in offered.items()}

    def find(self, text: str) -> list[Span]:
        return [
            Span(offset + each.start, offset + each.end, each.entity_type)
            for offset in range(0, max(len(text) - OVERLAP, 1), WINDOW - OVERLAP)
            for language, wanted in self._wanted.items()
            if wanted
            for each in self._analyzer.analyze(
                text[offset : offset + WINDOW], language, wanted, score_threshold=self._min_score
            )
        ]
