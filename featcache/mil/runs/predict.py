"""predict: a run's ensemble applied to the patients of a cache."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from featcache.cache.store import FeatureSet
from featcache.commands.predict import Prediction, PredictOptions
from featcache.encoders.devices import choose_devices
from featcache.mil.data.bags import Bags
from featcache.mil.data.cohort import Patient, gather
from featcache.mil.data.loading import cached_bags
from featcache.mil.runs.run import Run
from featcache.mil.runs.scores import score_columns
from featcache.mil.training.cross_validation import scores_of, whole_bag_outputs
from featcache.mil.training.streams import side_by_side
from featcache.progress import progress_bar
from featcache_stats.clinical.patients import merged, read_patients
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, examples


def predict_patients(options: PredictOptions) -> Prediction:
    run, out = Run(options), Path(options.out)
    _check_destination(out, options, run)
    feature_set, table = run.matching_set(), read_patients(options) if options.table else None
    cohort = gather(feature_set, table, options, run.rules)
    unseen = run.unseen_by(feature_set, {each: cohort.fingerprints[each] for each in cohort.patients})
    patients = [patient for patient in cohort.patients.values() if unseen[patient.id]]
    seen_by_all = [each for each in cohort.patients if not unseen[each]]
    if not patients:
        raise DataError(f"every model of {options.run} has learnt from {examples(seen_by_all)}, so none may score them")

    # For each split, the places in `patients` of those whom its model may score.
    places: dict[int, list[int]] = {}
    for place, patient in enumerate(patients):
        for number in unseen[patient.id]:
            places.setdefault(number, []).append(place)
    with progress_bar("Predicting", total=len(places), unit="model") as bar:
        found = {}
        for number, scores in _scores(run, feature_set, patients, places, options):
            found[number] = scores
            bar.update()
    frame = _table(run, patients, [(places[number], found[number]) for number in sorted(found)])
    frame["origin"] = [run.origin(unseen[patient.id]) for patient in patients]
    write_table(out, frame)
    external = int((frame["origin"] == "external").sum())
    return Prediction(
        file=out,
        predicts=run.settings["predicts"],
        external=external,
        cross_validated=len(patients) - external,
        excluded_patients=merged(
            {} if table is None else table.excluded, cohort.excluded_patients, {"seen by every model": seen_by_all}
        ),
        excluded_slides=cohort.excluded_slides,
        removed_patches=cohort.removed_from(cohort.removed_patches),
    )


def _check_destination(out: Path, options: PredictOptions, run: Run) -> None:
    if out.is_dir():
        raise DataError(f"{out} is a folder; --out names a CSV file")
    inputs = [*(Path(each) for each in options.table if isinstance(each, str)), *run.folder.files()]
    if out.resolve() in {each.resolve() for each in inputs}:
        raise DataError(f"--out {out} would replace the clinical table or a file of the run; choose another name")


def _scores(
    run: Run,
    feature_set: FeatureSet,
    patients: Sequence[Patient],
    places: Mapping[int, list[int]],
    options: PredictOptions,
) -> Iterator[tuple[int, Floats]]:
    device = choose_devices(options.device)[0]

    def score(number: int, bags: Bags) -> tuple[int, Floats]:
        head = run.head(number, device)
        return number, scores_of(head, run.objective, whole_bag_outputs(head, bags, np.array([places[number]])))[0]

    if run.tuning.finetune:
        yield from map(score, places, run.tuned_bags(feature_set, patients, list(places), device))
        return
    scratch = Path(options.out).parent
    with cached_bags(
        feature_set, patients, device, memory=options.memory, scratch=scratch, only_means=run.kind.averages
    ) as bags:
        yield from side_by_side(lambda number, _: score(number, bags), places, device)


def _table(run: Run, patients: Sequence[Patient], by_model: Sequence[tuple[list[int], Floats]]) -> pd.DataFrame:
    """Average the models' scores. Their spread is the standard deviation; of several classes, the likeliest one's."""
    places, scores = (np.concatenate(parts) for parts in zip(*by_model, strict=True))
    by_patient = pd.DataFrame(scores).groupby(places)
    means, spreads = by_patient.mean().to_numpy(), by_patient.std().to_numpy()
    frame = pd.DataFrame(
        {
            "patient_id": [patient.id for patient in patients],
            **score_columns(means.reshape(-1, *scores.shape[1:]), run.settings["classes"]),
            "spread": spreads[np.arange(len(means)), means.argmax(1)],
            "models": by_patient.size().to_numpy(),
            "predicts": run.settings["predicts"],
        }
    )
    if len(run.class_shares) == 2:
        frame["threshold"] = run.class_shares[run.settings["classes"][1]]
    return frame
