"""The model card: what a packaged model was trained on, how well it did, and what it may be used for."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from featcache.encoders.registry import find_entry
from featcache.mil.heads.registry import is_own
from featcache.mil.runs.development import Development
from featcache.mil.runs.familiarity import FALSE_ALARMS
from featcache.mil.runs.manifest import RunManifest
from featcache_stats.common.errors import counted

RESEARCH_USE = "Research on slides like the development cohort's: the same organ, disease, stain and preparation."


def encoder_licence(embedding: Mapping[str, Any]) -> str:
    entry = find_entry(str(embedding.get("encoder", "")))
    return entry.licence if entry else "not known to featcache; ask whoever published the encoder"


def model_card(
    manifest: RunManifest, metrics: Mapping[str, Any], development: Development, about: Mapping[str, Any]
) -> str:
    """Write the card in Markdown, from the parts of a model's record."""
    sections = {
        "Intended use": _intended_use(about),
        "Development cohort": _cohort(manifest, metrics),
        "Measured performance": _performance(manifest, metrics),
        "Combined clinical model": _combined(development, about["comparison"]),
        "Encoder and licence": _encoders(manifest),
        "Scoring a slide": _usage(manifest, development, about),
    }
    parts = [f"# Model card: {_text(manifest.predicts)}"]
    for title, lines in sections.items():
        if body := "\n".join(lines):
            parts.append(f"## {title}\n\n{body}")
    return "\n\n".join(parts) + "\n"


def _text(value: Any) -> str:
    """Keep a user's text from being read as markup."""
    return re.sub(r"([\\`*\[\]<>&|#]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))


def _intended_use(about: Mapping[str, Any]) -> Iterator[str]:
    yield _text(about["intended_use"])
    yield ""
    yield "It is not a medical device, and must not decide a patient's diagnosis or treatment."


def _cohort(manifest: RunManifest, metrics: Mapping[str, Any]) -> Iterator[str]:
    yield f"- {counted(metrics['cohort_patients'], 'patient')} with {counted(metrics['slides'], 'slide')}"
    if shares := metrics["class_shares"]:
        yield "- Classes: " + ", ".join(f"{_text(name)} {share:.0%}" for name, share in shares.items())
    elif metrics["events"] is not None:
        yield f"- {counted(metrics['events'], 'event')} among the {metrics['patients']:,} who were tested"
    for name, title in (
        ("where", "Picked by"),
        ("include_slides", "Slides taken"),
        ("exclude_slides", "Slides not taken"),
    ):
        if rules := manifest.options.get(name):
            yield f"- {title}: {', '.join(map(_text, rules))}"


def _performance(manifest: RunManifest, metrics: Mapping[str, Any]) -> Iterator[str]:
    sites = ", with whole sites held out" if manifest.settings.splitting.by_site else ""
    yield (
        f"A score is the mean of {counted(manifest.splits, 'model')} with head {_text(manifest.settings.head.title)}. "
        f"These figures are from {counted(metrics['patients'], 'patient')} of the development cohort, each scored by "
        f"models that had not seen them{sites}. They are not an external validation."
    )
    yield from ("", "| Measure | Value |", "| --- | --- |")
    for name, value in metrics["pooled"].items():
        yield f"| {name} | {'undefined' if value is None else f'{value:.3f}'} |"
    for warning in metrics["warnings"]:
        yield from ("", _text(warning))


def _combined(development: Development, finding: Mapping[str, Any]) -> Iterator[str]:
    if combined := development.combined:
        covariates = ", ".join(map(_text, combined.covariates))
        yield f"It predicts {_text(combined.predicts)} from the score and {covariates}."
        yield ""
        for term in combined.fitted.terms:
            mean, deviation = combined.spreads.get(term.name, (None, None))
            values = f"mean {mean:.4g}, standard deviation {deviation:.4g}" if mean is not None else ""
            yield f"- {_text(term.name)}: {', '.join(map(_text, term.levels)) or values}"
        if {"n", "model_without", "model_with", "p_value"} <= finding.keys():
            verdict = f"; verdict: {_text(finding['verdict'])}" if "verdict" in finding else ""
            yield (
                f"\nIn {finding['n']:,.0f} patients the covariates reached {finding['model_without']:.3f} without the "
                f"score and {finding['model_with']:.3f} with it (p = {finding['p_value']:.2g}{verdict})."
            )


def _encoders(manifest: RunManifest) -> Iterator[str]:
    for recipe in manifest.feature_recipes:
        embedding = recipe.embedding
        name = _text(embedding.get("encoder", "unnamed"))
        if embedding.get("imported"):
            name += " (imported features)"
        if embedding.get("mpp") and embedding.get("patch_size"):
            name += f", on patches of {embedding['patch_size']} px at {embedding['mpp']:g} µm/px"
        yield f"- {name}. Licence: {encoder_licence(embedding)}."
    yield "- An encoder's licence may also bind a model of its features."
    if manifest.settings.finetuning.finetune:
        yield "- The encoder was fine-tuned, and its tuned weights are in this folder."


def _usage(manifest: RunManifest, development: Development, about: Mapping[str, Any]) -> Iterator[str]:
    source = "CACHE" if any(recipe.embedding.get("imported") for recipe in manifest.feature_recipes) else "slide.svs"
    table = " --table clinical.csv" if development.combined else ""
    own_head = is_own(manifest.settings.head.name)
    yield from ("```sh", f"featcache predict THIS_FOLDER {source}{table}{' --head MODULE:CLASS' * own_head}", "```", "")
    if own_head:
        yield "- The head's code is not in this folder. Get it from the model's authors, and name it with `--head`."
    groups = "its likeliest class" if len(development.classes) > 2 else "its third: low, intermediate or high"
    yield f"- `percentile` places a score in the development cohort, and `group` is {groups}."
    if development.survival:
        yield f"- The risk of the event is given at {', '.join(map(_text, development.survival.horizons))}."
    if cut_off := development.cut_off:
        side = "or less" if cut_off.downwards else "or more"
        yield f"- `positive` is a score of {cut_off.value:.4g} {side} ({cut_off.purpose})."
    if about["tells_unfamiliar"]:
        yield (
            f"- `unfamiliar` marks features unlike the cohort's, whose score should not be trusted. Up to "
            f"{FALSE_ALARMS:.0%} of patients like its own are marked, and not every slide of another kind is."
        )
    else:
        yield "- This model cannot tell an unfamiliar slide, so it scores any tissue without a warning."
    yield "- The model holds no patient, so it cannot recognise one that it was trained on."
    yield f"\nPackaged by featcache {about['featcache_version']}. `model.json` holds the whole recipe."
