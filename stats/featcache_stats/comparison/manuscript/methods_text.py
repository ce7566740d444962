"""The Methods text, from what the run and the comparison recorded. It asks the authors for the rest."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from featcache_stats.analyses.power import POWER
from featcache_stats.common.errors import counted
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.bibliography import Bibliography
from featcache_stats.comparison.digits import short
from featcache_stats.comparison.manuscript.cohorts import Described
from featcache_stats.comparison.manuscript.document import Block, Heading, Paragraph, for_authors
from featcache_stats.comparison.methods import outcome_definition, statistical_methods
from featcache_stats.comparison.training import Training
from featcache_stats.comparison.wording import listed

ENCODER_PAPERS = {
    r"timm/resnet\d+\..*|resnet\d+": "resnet",
    r"timm/inception_v3\..*": "inception",
    r"timm/legacy_xception\..*": "xception",
    r"MahmoodLab/UNI|uni(_v1)?": "uni",
    r"hipt": "hipt",
}
HEADS = {
    "mean": ("the mean of the patches’ features followed by one hidden layer", "jiang"),
    "linear": ("a linear model of the mean of the patches’ features", None),
    "max": ("one hidden layer on each patch followed by max pooling", None),
    "abmil": ("a variant of gated attention pooling, after one hidden layer on each patch", "ilse"),
    "transmil": ("a variant of TransMIL, a transformer over the patches", "shao"),
    "extremes": ("a linear model, fitted in closed form, of a bag’s extremes along random directions", None),
    "auto": ("a weighted mean of several heads", None),
}
LOSSES = {"cox": "the Cox partial likelihood", "cross_entropy": "cross-entropy", "squared_error": "squared error"}
TISSUE_RULES = {
    "stain": "Tissue was found in a low-resolution overview by its colour, darkness and texture.",
    "smear": "The smear was found in a low-resolution overview by a range of hue, saturation and value.",
    "all": "The whole image was used, without detecting tissue.",
}
PATCH_RULES = {
    "min_focus": "a focus measure above {:g}",
    "min_coverage": "a cell coverage above {:.0%}",
    "min_tissue": "more than {:.0%} tissue",
    "min_selector": "a selector score above {:g}",
    "max_pen": "at most {:.0%} pen",
    "drop_edge": "a place outside the {:.0%} of patches nearest the tissue’s edge",
}
SETTINGS = {
    "hidden": "hidden units", "learning_rate": "learning rate", "batch_size": "patients per step",
    "patches": "patches per patient and step", "l1": "L1 penalty", "l2": "L2 penalty", "dropout": "dropout",
    "epoch_steps": "steps per epoch", "epochs": "maximum epochs", "patience": "patience in epochs",
}  # fmt: skip


def methods_text(comparison: Comparison, cohorts: Sequence[Described]) -> list[Block]:
    papers = Bibliography()
    training = comparison.cohort.training
    blocks: list[Block] = [Heading("Patients and outcome"), Paragraph(" ".join(_patients(comparison, cohorts)))]
    blocks.append(Heading("Slides and features"))
    if training is None:
        request = "the score came without a run; describe the slides, scale, tissue rule, patches and encoder."
        blocks += [Paragraph(for_authors(request)), Heading("The score")]
        blocks.append(Paragraph(for_authors("describe the model that made the score, its splits and its software.")))
    else:
        blocks.append(Paragraph(" ".join(_features(training, papers))))
        blocks += [Heading("The score"), Paragraph(" ".join(_model(training, papers)))]
        blocks.append(Paragraph(" ".join(_splits(comparison, training))))
    blocks += [Heading("Statistical analysis"), *map(Paragraph, statistical_methods(comparison, papers))]
    guidelines = f"TRIPOD+AI{papers.cite('tripod')} and REMARK{papers.cite('remark')}"
    blocks.append(Paragraph(f"{for_authors('once the checklists are complete, keep:')} We followed {guidelines}."))
    if comparison.notes:
        blocks += [Heading("Cautions to address"), *map(Paragraph, comparison.notes)]
    return [*blocks, Heading("References"), *map(Paragraph, papers.entries)]


def _patients(comparison: Comparison, cohorts: Sequence[Described]) -> Iterator[str]:
    cohort = comparison.cohort
    main = comparison.main
    yield for_authors("give the source of the patients, the dates, eligibility, treatments and ethical approval.")
    for part in cohorts:
        which = f"The {part.name.lower()} cohort had" if part.name else "The analysis included"
        yield f"{which} {counted(part.sizes['All'], 'patient')} with an outcome and a score."
    yield "The flow diagram gives those who were left out, and why."
    yield outcome_definition(comparison)
    if cohort.endpoint_is_assumed:
        yield for_authors("the curves say “overall survival”; confirm that the event is death from any cause.")
    follow_up = cohort.outcome.follow_up
    if follow_up and follow_up.median is not None:
        median = f"{short(follow_up.median)} {comparison.evaluator.axis.unit or for_authors('give the unit')}"
        where = f" in the {cohort.kind} cohort" * bool(cohort.reference)
        yield f"The median follow-up{where} was {median}, by the reverse Kaplan-Meier method."
    if len(cohort.variables.columns):
        yield f"The covariates were {listed([cohort.labels.phrase(name) for name in cohort.variables])}."
    power = comparison.tables["power"]
    if np.isfinite(effect := power.effect[power.covariates == main.label].iloc[0]):
        yield (
            f"With the {len(main.outcome):,} patients of the primary analysis, the smallest {comparison.effect_name} "
            f"that could be detected with {POWER:.0%} power was {short(effect)}."
        )


def _features(training: Training, papers: Bibliography) -> Iterator[str]:
    yield for_authors("give the kind of specimen, its preservation, the stain and the scanner.")
    for recipe in training.recipes:
        embedding = recipe["embedding"]
        name = str(embedding.get("encoder"))
        paper = next((key for pattern, key in ENCODER_PAPERS.items() if re.fullmatch(pattern, name, re.I)), None)
        encoder = name + (papers.cite(paper) if paper else f" {for_authors('cite the encoder')}")
        if embedding.get("imported"):
            yield f"Another tool made {embedding['dimension']:,} features of each patch, with the encoder {encoder}."
            if microns := embedding.get("patch_microns"):
                yield f"A patch was {microns:g} µm wide."
            yield for_authors("give that tool, its scale, patch size and tissue rule.")
        elif recipe["sampling"]:
            yield from _extraction(embedding, recipe["sampling"], encoder)
        else:  # synthetic features, which come from no slide
            yield for_authors(f"say how the features “{name}” were made.")
    if training.max_patches:
        yield f"Up to {training.max_patches:,} patches were sampled evenly from each slide."
    rules = [text.format(value) for name, text in PATCH_RULES.items() if (value := training.options[name]) is not None]
    if rules:
        yield f"The model used only patches with {listed(rules)}."
    yield (
        f"The {training.patients:,} patients with whom the score was developed had {counted(training.slides, 'slide')} "
        f"and {counted(training.patches, 'patch')}."
    )


def _extraction(embedding: dict[str, Any], sampling: dict[str, Any], encoder: str) -> Iterator[str]:
    size = embedding["patch_size"]
    yield TISSUE_RULES[sampling["tissue"]]
    yield (
        f"Slides were cut into patches of {size} × {size} pixels at {embedding['mpp']:g} µm per pixel "
        f"({size * embedding['mpp']:g} µm wide), without overlap."
    )
    if sampling["tissue"] != "all":
        yield "A patch was kept if at least {min_tissue:.0%} was tissue and at most {max_pen:.0%} pen.".format(
            **sampling
        )
    if sampling.get("regions"):
        yield f"Only tissue within annotated regions was used. {for_authors('say who drew them, and how.')}"
    if sampling.get("selector"):
        yield "A trained selector scored each patch."
    if embedding.get("icc"):
        yield "Each slide’s colour profile was applied."
    stain = embedding.get("stain", "none")
    yield "Stains were not normalised." if stain == "none" else f"Stains were normalised by {stain.title()}’s method."
    pooling = "" if embedding.get("pooling") in (None, "model") else f", with {embedding['pooling']} pooling"
    yield f"Each patch was embedded by the encoder {encoder}{pooling}."


def _model(training: Training, papers: Bibliography) -> Iterator[str]:
    def described(name: str) -> str:
        text, paper = HEADS.get(name, (for_authors("describe this head"), None))
        return f"{text}{papers.cite(paper) if paper else ''} (“{name}”)"

    yield "All of a patient’s patches formed one bag for multiple-instance learning."
    if training.runs:
        yield f"Each split chose one of {len(training.runs)} runs on its validation patients ({listed(training.runs)})."
        yield for_authors("say how these runs differ.")
    several = len(training.heads) > 1
    heads = [described(name) + f" in {counted(count, 'split')}" * several for name, count in training.heads.items()]
    yield f"The head was {'; '.join(heads)}."
    if len(training.recipes) > 1 and not training.runs:
        yield "It was trained on each set of features, and the results were combined."
    if training.shares:
        members = "; ".join(f"{described(name)}, {share:.0%}" for name, share in training.shares.items())
        yield "In each split, fixed prior weights were updated by each head’s fit to the validation patients."
        yield f"The heads and their mean weights were: {members}."
    if method := training.options["finetune"]:
        part = "The encoder’s last stages were" if training.options["freeze"] else "The encoder was"
        paper = "jiang" if method == "end-to-end" else "chiu"
        yield f"{part} fine-tuned within each split (“{method}”){papers.cite(paper)}."
    elif not training.runs:
        yield "The encoder was frozen."
    if "extremes" in {*training.heads, *training.shares}:
        yield "After validation, the closed-form model was refitted to the training and validation patients."
    if set(training.heads) == {"extremes"}:
        return
    schedules = training.schedules
    optimisers = " or ".join(dict.fromkeys(schedule["optimiser"].capitalize() for schedule in schedules))
    yield f"Training used {LOSSES[training.loss]} and the {optimisers} optimiser."
    if training.loss == "cross_entropy":
        is_balanced = any(schedule["balanced"] for schedule in schedules)
        weighted = "weighted to count equally, and the weights were taken out of the probabilities again"
        yield f"Classes were {weighted if is_balanced else 'not weighted'}."
    if training.loss == "cox":
        yield "Each model’s risks were standardised on its validation patients."
    if not training.runs:
        yield from _settings(training)
    yield "Each split’s validation patients decided when to stop, and chose among any settings that differ."


def _settings(training: Training) -> Iterator[str]:
    by_head: dict[str, list[dict[str, Any]]] = {}
    for schedule in training.schedules:
        by_head.setdefault(schedule.get("head") or training.options["head"], []).append(schedule)
    by_head.pop("extremes", None)  # it is solved, not trained
    for head, schedules in by_head.items():
        values = {name: list(dict.fromkeys(schedule[name] for schedule in schedules)) for name in SETTINGS}
        unused = {"hidden": head == "linear", "epoch_steps": values["epoch_steps"] == [None]}
        unused["patience"] = values["epochs"] == [1]
        settings = [
            f"{SETTINGS[name]} {' or '.join('all' if value is None else f'{value:g}' for value in tried)}"
            for name, tried in values.items()
            if tried != [0] and not unused.get(name)
        ]
        if any(schedule["cosine"] for schedule in schedules):
            settings.append("cosine decay of the learning rate")
        yield f"The settings of “{head}” were: {'; '.join(settings)}."


def _splits(comparison: Comparison, training: Training) -> Iterator[str]:
    options = training.options
    if options["split_file"] or None in (options["folds"], options["repeats"]):
        yield f"The {counted(training.splits, 'split')} came from a file. {for_authors('say how they were made.')}"
    else:
        how = "that kept each site whole" if options["split_by_site"] else "stratified by the outcome"
        yield (
            f"Patients were divided into {training.splits // options['repeats']} folds {how}. In turn, one fold was "
            f"for testing, one for validation and the rest for training. With {counted(options['repeats'], 'repeat')} "
            f"(seed {options['seed']}), this gave {training.splits} splits."
        )
    yield "A patient’s score was the mean over the splits that tested them, whose models had not seen them."
    if comparison.cohort.reference and not comparison.cohort.is_cross_validated:
        yield "External patients were scored by the mean of all the splits’ models."
        yield for_authors("confirm that the external scores came from this run.")
    yield f"The models were trained with {listed([f'{name} {number}' for name, number in training.software.items()])}."
