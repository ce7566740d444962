"""The items of TRIPOD+AI and REMARK by number, in our own words, with where each is answered."""

from collections.abc import Mapping

from featcache_stats.comparison.manuscript.document import Block, Grid, Paragraph

AUTHORS = "The authors must answer this."
NOT_APPLICABLE = "Does not apply without an external cohort."

# An item's number, its subject, the keys of the places that answer it, and what the authors must add.
Item = tuple[str, str, str, str]
TRIPOD: tuple[Item, ...] = (
    ("1", "A title with the kind of study, the population and the outcome", "", ""),
    ("2", "An abstract that follows the checklist for abstracts", "", ""),
    ("3a", "The clinical problem, and the models that exist", "", ""),
    ("3b", "Whom the model is for, who would use it, and when", "", ""),
    ("3c", "Inequalities in health that are known in this field", "", ""),
    ("4", "The aims: development, evaluation or both", "", ""),
    ("5a", "Where each cohort came from, and whom it represents", "", ""),
    ("5b", "The dates of recruitment and of the last follow-up", "", ""),
    ("6a", "The setting and its centres", "sites", "the setting and places"),
    ("6b", "Who was eligible", "flow", "any selection before the tables were made"),
    ("6c", "Treatments, and how they were allowed for", "", ""),
    ("7", "Preparation and quality control of the data", "features", "checks of the clinical data"),
    ("8a", "The outcome and its horizon", "outcome", "how and when it was assessed"),
    ("8b", "Who judged a subjective outcome", "", ""),
    ("8c", "Blinding of those who judged the outcome", "", ""),
    ("9a", "How the predictors were chosen", "outcome", "why these covariates"),
    ("9b", "What each predictor is", "features, model", "how and when the covariates were measured"),
    ("9c", "Who judged subjective predictors", "", ""),
    ("10", "Why this many patients", "outcome", "how the size was arrived at"),
    ("11", "Missing data", "statistics, flow, patients", ""),
    ("12a", "How the patients were split", "model", ""),
    ("12b", "How predictors entered the models", "statistics, effects", ""),
    ("12c", "The model, its tuning and its internal validation", "model", "why this model"),
    ("12d", "How differences between centres were handled", "site_methods", ""),
    ("12e", "The measures and plots of performance", "statistics", ""),
    ("12f", "Any updating of the model in the evaluation", "external", ""),
    ("12g", "How the evaluated predictions were computed", "model, statistics", ""),
    ("13", "Handling of unbalanced classes", "model", ""),
    ("14", "What was done about fairness", "subgroups", "the approach and its reasons"),
    ("15", "What the model puts out, and any threshold", "model, threshold, groups", ""),
    ("16", "How the evaluation data differ from the development data", "both", "setting and eligibility"),
    ("17", "Ethical approval and consent", "", ""),
    ("18a", "Funding", "", ""),
    ("18b", "Competing interests", "", ""),
    ("18c", "The protocol", "", ""),
    ("18d", "Registration", "", ""),
    ("18e", "Access to the data", "", ""),
    ("18f", "Access to the code", "statistics", "where the commands or the study file are"),
    ("19", "Involvement of patients and the public", "", ""),
    ("20a", "The flow of patients, their outcomes and follow-up", "flow, outcome", ""),
    ("20b", "The patients’ characteristics", "patients", "dates, treatments and any other demographics"),
    ("20c", "Evaluation patients beside development patients", "both", ""),
    ("21", "Patients and events in each analysis", "added value, flow", ""),
    ("22", "The whole model, so that others can apply it", "effects", "where the model and its baseline can be had"),
    ("23a", "Performance with intervals, in subgroups too", "added value, performance, subgroups", ""),
    ("23b", "How performance differs between centres", "sites", "performance in each centre, if examined"),
    ("24", "The results of any updating", "refitted", ""),
    ("25", "What the results mean, fairness included", "", ""),
    ("26", "Limitations", "", ""),
    ("27a", "What to do in practice about poor or missing input", "", ""),
    ("27b", "What users must do and know", "", ""),
    ("27c", "Further research", "", ""),
)
REMARK: tuple[Item, ...] = (
    ("1", "The marker, the aims, and hypotheses fixed beforehand", "", ""),
    ("2", "The patients, their source, and who was eligible", "patients, flow", "their source"),
    ("3", "Treatments, and how they were assigned", "", ""),
    ("4", "The specimens, and how they were kept", "", ""),
    ("5", "How the marker was measured", "features, model", "staining, scanning and blinding"),
    ("6", "How and when cases were picked, and their follow-up", "outcome", "the design and the dates"),
    ("7", "The endpoints", "outcome", "the origin of time, and how the endpoint was established"),
    ("8", "Every variable that was considered", "outcome", "any others that were looked at"),
    ("9", "Why this many patients", "outcome", "how the size was arrived at"),
    ("10", "Statistical methods, their assumptions, and missing data", "statistics", ""),
    ("11", "How the marker’s values were used, and any cut-offs", "statistics", ""),
    ("12", "The flow of patients, and the events", "flow, added value, subgroups", ""),
    ("13", "Demographics, standard factors and the marker, with gaps", "patients", "age and sex, if not there"),
    ("14", "How the marker relates to standard factors", "", ""),
    ("15", "The marker alone against the outcome", "effects, groups, curves", ""),
    ("16", "Effects in the multivariable model", "adjusted", ""),
    ("17", "The marker’s effect beside the standard factors", "adjusted", "any standard factor that is not there"),
    ("18", "Checks of assumptions, sensitivity and internal validity", "checks, performance, hazards", ""),
    ("19", "What the results mean, and their limitations", "", ""),
    ("20", "Consequences for research and care", "", ""),
)
_OF_EVALUATION = {"12f", "16", "20c", "24"}


def checklists(places: Mapping[str, str], *, is_external: bool) -> list[Block]:
    """`places` names the table, figure or section for each key that this manuscript has."""
    header = ["Item", "Subject", "Where it is answered"]
    tripod = [
        [item[0], item[1], _answer(item, places) if is_external or item[0] not in _OF_EVALUATION else NOT_APPLICABLE]
        for item in TRIPOD
    ]
    remark = [[item[0], item[1], _answer(item, places)] for item in REMARK]
    return [
        Paragraph("The subjects are abridged. Journals ask for the official forms, which have the same numbers."),
        Grid("TRIPOD+AI (Collins et al., BMJ 2024)", header, tripod, text_columns=3),
        Grid("REMARK (McShane et al., J Natl Cancer Inst 2005)", header, remark, text_columns=3),
    ]


def _answer(item: Item, places: Mapping[str, str]) -> str:
    _, _, keys, addition = item
    found = [places[key] for key in keys.split(", ") if key in places]
    if not found:
        return AUTHORS
    return "; ".join(dict.fromkeys(found)) + "." + f" The authors must add {addition}." * bool(addition)
