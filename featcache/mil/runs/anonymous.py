"""A run's manifest without what could name a patient: the digests of its data, and rules that single people out."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from featcache.mil.data.rules import KINDS
from featcache.mil.runs.manifest import DataDigests, RunManifest
from featcache.mil.runs.run import TrainedRun
from featcache_stats.clinical.cells import patient_id
from featcache_stats.clinical.rules import parse_rule
from featcache_stats.common.errors import examples

log = logging.getLogger(__name__)

_MOST_VALUES = 10  # of a rule about a category; a longer list is taken for people
_NAMES_PEOPLE = re.compile(r"(^|[^a-z])(id|mrn|name|barcode)s?$|(patient|case|subject|slide)(id)?$", re.IGNORECASE)


def anonymous_manifest(run: TrainedRun) -> RunManifest:
    """Rules that name the cohort's own patients or slides say nothing about another cohort, so nothing is lost."""
    metrics = run.folder.metrics()
    left_out = [slide_id for slides in metrics["excluded_slides"].values() for slide_id in slides]
    owners = {slide_id: patient_id(slide_id) for slide_id in left_out} | run.participants.slide_owners
    ids = {*owners, *owners.values()}.union(*metrics["excluded_patients"].values())
    options = dict(run.manifest.options)
    personal = {
        "where": [text for text in options.get("where", ()) if _picks_people(text, ids, metrics["excluded_patients"])],
        **{
            name: [pattern for pattern in options.get(name, ()) if _names_a_patient(pattern, owners)]
            for name in ("include_slides", "exclude_slides")
        },
    }
    for name, rules in personal.items():
        options[name] = [rule for rule in options.get(name, ()) if rule not in rules]
    if dropped := [rule for rules in personal.values() for rule in rules]:
        log.info("These rules name patients or slides, so the model does not hold them: %s", examples(dropped))
    return replace(run.manifest, options=options, data=DataDigests("", "", "", ""))


def _names_a_patient(pattern: str, owners: Mapping[str, str]) -> bool:
    if pattern in (*KINDS, "all"):
        return False
    if pattern in owners or not set(pattern) & set("*?["):
        return True
    patients = {patient for slide_id, patient in owners.items() if fnmatchcase(slide_id, pattern)}
    if any(len(patient) > 2 and patient in pattern for patient in patients):
        return True
    # One patient's slides, by the start of their names or by a number, as against a kind such as "*-CD3".
    return len(patients) == 1 and bool(re.search(r"^\w|\d{3}", pattern))


def _picks_people(text: str, ids: set[str], excluded: Mapping[str, list[str]]) -> bool:
    rule = parse_rule(text, lambda column: False)
    if rule.compares:
        return bool(_NAMES_PEOPLE.search(rule.column))
    values = {value.strip() for value in rule.operand.split(",")}
    singles_out = rule.negated and 0 < len(excluded.get(f"fails {text}", ())) <= len(values)
    named = any(len(value) > 2 and (value in ids or patient_id(value) in ids) for value in values)
    return named or singles_out or len(values) > _MOST_VALUES or bool(_NAMES_PEOPLE.search(rule.column))
