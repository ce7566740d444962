import pandas as pd
import pytest

from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.options import OutcomeOptions
from featcache_stats.outcomes import Endpoint, read_outcomes
from tests.stats.helpers import outcome_of, patients_of


def frame(**columns):
    return pd.DataFrame({"patient_id": list("ABCDEF")[: len(next(iter(columns.values())))], **columns})


@pytest.mark.parametrize(
    "status",
    [("Dead", "Alive"), ("yes", "No"), ("TRUE", "FALSE"), (1, 0), ("1.0", "0.0"), ("1:DECEASED", "0:LIVING")],
)
def test_usual_statuses(status):
    assert outcome_of(frame(s=status, t=[5, 9]), time="t", event="s").values.tolist() == [[5, 1], [9, 0]]


@pytest.mark.parametrize(
    ("column", "status", "event"),
    [
        ("status", (2, 1), "2"),
        ("censorship", (0, 1), "0"),
        ("alive", ("no", "yes"), "no"),
        ("s", ("DOD", "NED"), "dod"),
    ],
)
def test_an_ambiguous_status_is_refused_until_the_event_is_named(column, status, event):
    table = frame(**{column: status}, t=[5, 9])
    with pytest.raises(DataError, match=rf'column "{column}" holds .*say which is the event with .event.value'):
        outcome_of(table, time="t", event=column)
    assert outcome_of(table, time="t", event=column, event_value=event).event.tolist() == [True, False]


def test_a_misspelt_status_is_not_taken_as_censored():
    with pytest.raises(DataError, match='row 4, column "s": "Daed" is not a known status'):
        outcome_of(frame(s=["Dead", "Alive", "Daed"], t=[1, 2, 3]), time="t", event="s")


def test_unusable_patients_are_left_out_and_counted():
    table = frame(s=["Dead", "", "Not Reported", "Alive", "Dead", "Alive"], t=[0, 5, 5, -1, None, 7])
    outcome = outcome_of(table, time="t", event="s")
    assert dict(zip(outcome.patients, outcome.time, strict=True)) == {"A": 0, "F": 7}
    assert outcome.excluded == {'no value for "s"': ["B", "C"], 'no value for "t"': ["E"], "a negative time": ["D"]}


def test_follow_up_gives_the_times_of_the_living_and_cannot_be_forgotten():
    table = frame(s=["Dead", "Alive"], death=[5, None], last=[3, 9])
    assert outcome_of(table, time="death", event="s", follow_up="last").time.tolist() == [5, 9]
    with pytest.raises(DataError, match="`follow_up`"):
        outcome_of(table, time="death", event="s")


@pytest.mark.parametrize(
    ("labels", "positive", "classes", "values"),
    [
        (["WT", "Mutant"], None, ("WT", "Mutant"), [0, 1]),
        (["+", "-"], None, ("-", "+"), [1, 0]),
        ([1, 0], "0", ("1", "0"), [0, 1]),
        (["LUSC", "LUAD"], None, ("LUAD", "LUSC"), [1, 0]),
        (["a", "b", "c"], "B", ("a or c", "b"), [0, 1, 0]),
        ([10, 2, 3], None, ("2", "3", "10"), [2, 0, 1]),
    ],
)
def test_classes(labels, positive, classes, values):
    outcome = outcome_of(frame(y=labels), label="y", positive=positive)
    assert (outcome.classes, outcome.values.tolist()) == (classes, values)
    assert read_outcomes(patients_of(frame(y=labels)), outcome.options)[0].values.tolist() == values


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([1, 0, 1, "pending"], {}, '"pending" is not a number'),
        (["yes", "no", "yes", "pending"], {}, '"pending" is neither'),
        (["a", "a"], {}, "a label needs 2 to 20 classes"),
        (["WT", "Mutant"], {"positive": "mutnt"}, 'did you mean "Mutant"'),
    ],
)
def test_faulty_labels(labels, options, message):
    with pytest.raises(DataError, match=message):
        outcome_of(frame(y=labels), label="y", **options)


def test_a_patient_who_lacks_one_label_counts_for_the_other():
    table = patients_of(frame(x=[1, 0, None], y=[None, 0, 1]))
    assert ["".join(label.patients) for label in read_outcomes(table, OutcomeOptions(label=("x", "y")))] == ["AB", "BC"]


@pytest.mark.parametrize("options", [{"time": "t"}, {"target": "t", "label": ("y",)}, {"positive": "1"}])
def test_half_an_outcome_or_two_is_a_wrong_call(options):
    with pytest.raises(UsageError):
        OutcomeOptions(**options)


@pytest.mark.parametrize(
    ("predicts", "sign"),
    [
        (None, 1),
        ("binary: IDH = mutant", 1),
        ("binary: idh = WT", -1),
        ("binary: idh = 1", 1),
        ("binary: idh = 0", -1),
        ("binary: mgmt = Mutant", 0),
        ("survival: dead", 0),
    ],
)
def test_which_way_a_score_points(predicts, sign):
    assert outcome_of(frame(idh=["WT", "Mutant"]), label="idh").sign_of(predicts and Endpoint.decode(predicts)) == sign


def test_the_raw_exports_join_to_the_clean_cohort(shared_data):
    folder = shared_data / "clinical"
    raw = patients_of(*folder.glob("gdc_clinical_*"), *folder.glob("cbioportal_*"), where="project_id=TCGA-LGG")
    clean = pd.read_csv(folder / "lgg_cohort.csv", index_col="patient_id").sort_index()
    (idh,) = read_outcomes(raw, OutcomeOptions(label=("IDH status",)))
    assert dict(zip(idh.patients, idh.values, strict=True)) == clean.idh.dropna().to_dict()
    assert raw.numbers("age_at_index").dropna().to_dict() == clean.age.dropna().to_dict()


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("negative", "high"), ("Negative", "amplified"), ("neg", "equivocal"), ("no", "focal"), ("absent", "abnormal"),
        ("wild-type", "V600E"), ("normal", "abnormal"), ("IDHwt", "IDHmut"), ("HER2-", "HER2+"), ("WT", "R132H"),
        ("unmethylated", "methylated"), ("non-codel", "codel"), ("HPV negative", "HPV 16"),
        ("not detected", "detected"),
    ],
)  # fmt: skip
def test_a_negative_class_is_never_positive_by_default(negative, positive):
    assert outcome_of(frame(y=[negative, positive]), label="y").classes == (negative, positive)


@pytest.mark.parametrize(
    ("status", "options", "expected"),
    [
        ([0, 1, 2], {"event_value": "1"}, [0, 1, 2]),
        ([0, 1, 2], {"event_value": "2"}, [0, 2, 1]),
        ([0, 1, 2], {"event_value": "1,2"}, [0, 1, 1]),
        ([0, 1, 2], {"event_value": "1", "censored_value": "0,2"}, [0, 1, 0]),
        ([1, 2, 3], {"event_value": "2", "censored_value": "1"}, [0, 1, 2]),
        (["alive", "progressed", "dead"], {"event_value": "progressed"}, [0, 1, 2]),
        (["progressed", "dead", "dead"], {"event_value": "progressed"}, [1, 2, 2]),
        (["Living", "Died of Disease", "Died of Other Causes"], {"event_value": "died of disease"}, [0, 1, 2]),
        (["alive", "lost to follow-up", "dead"], {"event_value": "dead"}, [0, 0, 1]),
        (["alive", "dead", "deceased"], {}, [0, 1, 1]),
    ],
)
def test_a_third_status_competes_unless_it_means_censoring(status, options, expected):
    outcome = outcome_of(frame(s=status, t=[1, 2, 3]), time="t", event="s", **options)
    assert outcome.status.tolist() == expected
    assert outcome.take([2, 0]).status.tolist() == [expected[2], expected[0]]


@pytest.mark.parametrize(
    ("status", "options", "message"),
    [
        (["alive", "progressed", "dead"], {}, "the other competes with it"),
        ([0, 1, 2], {}, "say which is the event"),
        (["alive", "Alvie", "dead"], {"event_value": "dead"}, '"Alvie" looks like "alive"'),
        (["alive", "<b>alive</b>", "dead"], {"event_value": "dead"}, 'looks like "alive"'),
        (["alive", "Deceased", "dead"], {"event_value": "dead"}, '"Deceased" looks like "dead"'),
        (["alive", "Daed", "dead"], {"event_value": "dead"}, '"Daed" looks like "dead"'),
        ([1, 2, 3], {"event_value": "2"}, "also holds 1 and 3; say which means censoring"),
        ([1, 2, 3], {"event_value": "2", "censored_value": "1,2"}, "is given as both"),
    ],
)
def test_a_third_status_that_is_unclear_is_asked_about(status, options, message):
    with pytest.raises(DataError, match=message):
        outcome_of(frame(s=status, t=[1, 2, 3]), time="t", event="s", **options)


@pytest.mark.parametrize("column", ["disease_free", "Relapse-free?", "overall_survival", "5-year survival"])
def test_a_flag_that_may_mark_the_patients_without_the_event_is_asked_about(column):
    with pytest.raises(DataError, match="may mark those without the event"):
        outcome_of(frame(**{column: [1, 0]}, t=[5, 9]), time="t", event=column)
    assert outcome_of(frame(**{column: ["dead", "alive"]}, t=[5, 9]), time="t", event=column).events == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "last"}, '"last" is empty for 2 of the 3 patients with the event'),
        ({"time": "death", "follow_up": "visit"}, '"visit" is empty for 2 of the 3 patients without the event'),
        ({"time": "visit", "follow_up": "death"}, '"death" is empty for 3 of the 3 patients without the event'),
    ],
)
def test_times_that_are_recorded_mostly_for_one_status_are_refused(options, message):
    table = frame(s=[1, 1, 1, 0, 0, 0], death=[1, 2, 3, *"???"], last=[1, *"??", 4, 5, 6], visit=[1, 2, 3, 4, *"??"])
    with pytest.raises(DataError, match=message):
        outcome_of(table, event="s", **options)


def test_times_that_both_statuses_lack_alike_are_only_counted():
    assert len(outcome_of(frame(s=[1, 1, 1, 0, 0, 0], t=[1, *"????", 6]), time="t", event="s")) == 2


def test_times_in_two_units_are_refused():
    table = frame(s=[1, 0], days_to_death=[50, None], followup_months=[None, 9])
    with pytest.raises(DataError, match='"days_to_death" is in days and "followup_months" in months'):
        outcome_of(table, time="days_to_death", event="s", follow_up="followup_months")


@pytest.mark.parametrize(
    ("column", "longest", "unit"),
    [
        ("OS.time", 4000, "days"),
        ("OS.time", 11, None),
        ("pfs2_months", 60, "months"),
        ("os_5yr_time", 60, None),
        ("90-day mortality (weeks)", 12, "weeks"),
    ],
)
def test_the_unit_that_a_columns_name_gives(column, longest, unit):
    outcome = outcome_of(frame(**{column: [1, longest]}, s=[1, 0]), time=column, event="s")
    assert outcome.time_axis((), None).unit == unit
