"""Which values of a status column mean the event, which censoring, and which a competing event."""

import re
from difflib import get_close_matches

from featcache_stats.clinical.cells import STATUSES, YES_NO, name_key, pick, polarity, spellings
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.errors import DataError, examples
from featcache_stats.options import OutcomeOptions

_CENSORING = re.compile(r"0$|(alive|living|censor|lost|withdr)|(ned|awd|ltfu|none)$|(event|\w+)[ -]free$")
_DEATH = re.compile("dead|deceased|died|death")
_WORDS_FOR_DEATH = _DEATH.pattern.split("|")
_MARKS_SURVIVORS = re.compile(r"alive|living|survived|survivor|(free|survival)\W*$")  # in a column's name
_DISEASE = re.compile("progress|recur|relaps")


def read_statuses(table: PatientTable, options: OutcomeOptions, levels: list[str]) -> tuple[set[str], list[str]]:
    """Return the levels that mean the event, and those that compete with it. The others are censoring."""
    column = str(options.event)
    if options.event_value is None:
        return _usual_events(table, column, levels), []
    context = table.describe(column)
    events = pick(options.event_value, levels, context=context)
    others = [level for level in levels if level not in events]
    if options.censored_value is not None:
        censored = pick(options.censored_value, levels, context=context)
        if both := events & censored:
            raise DataError(f'{context}: "{min(both)}" is given as both --event-value and --censored-value')
    elif len(others) == 1:  # unless it names an event too, as "dead" does beside "progressed"
        censored = {level for level in others if not (_cause(level) and all(map(_cause, events)))}
    else:
        trusted = not _marks_censoring(column)  # in such a column, 0 is often an event
        censored = {level for level in others if _is_censoring(level) and (trusted or not level.isdigit())}
        if others and not censored:
            raise DataError(f"{context} also holds {listed(others)}; say which means censoring with --censored-value")
        for level in others:
            if level not in censored and (meant := _resembled(level, censored) or _same_death(level, events)):
                raise DataError(
                    f'{table.locate(column, level)} looks like "{meant}"; correct it, or, if it is a competing event, '
                    "name the statuses that mean censoring with --censored-value"
                )
    return events, [level for level in others if level not in censored]


def listed(values: list[str]) -> str:
    return " and ".join(values) if len(values) == 2 else examples(values)


def _resembled(level: str, censored: set[str]) -> str | None:
    """The word for censoring that a level holds or misspells."""
    words = {word.lower(): word for word in sorted(censored) if len(word) > 3}
    near = [word for word in words if word in level.lower()] or get_close_matches(level.lower(), words, 1, 0.8)
    return words[near[0]] if near and not _cause(level) else None


def _same_death(level: str, events: set[str]) -> str | None:
    """The event, if it is a plain word for death and the level is another, or a misspelt one."""
    if not get_close_matches(level.lower(), _WORDS_FOR_DEATH, 1, 0.75):
        return None
    return next((event for event in sorted(events) if event.lower() in _WORDS_FOR_DEATH), None)


def _marks_censoring(column: str) -> bool:
    return bool(re.search("censor|cnsr|^cens", name_key(column)))


def _is_censoring(level: str) -> bool:
    meaning = polarity(level, STATUSES)
    if meaning is not None:
        return not meaning
    return polarity(level, YES_NO) is False or any(map(_CENSORING.match, spellings(level)))


def _cause(level: str) -> str | None:
    """What happened, if the level is a word that says so."""
    if _is_censoring(level) or re.search(r"\b(no|not|non|without)\b", level.lower()):
        return None
    return "death" if _DEATH.search(level.lower()) else "disease" if _DISEASE.search(level.lower()) else None


def _usual_events(table: PatientTable, column: str, levels: list[str]) -> set[str]:
    holds = f"{table.describe(column)} holds {listed(levels)}"
    in_words = all(polarity(level, STATUSES) is not None for level in levels)
    if _marks_censoring(column) or (not in_words and _MARKS_SURVIVORS.search(name_key(column))):
        raise DataError(
            f"{holds}, and by its name it may mark those without the event; say which is the event with --event-value"
        )
    meanings = {level: polarity(level, STATUSES | YES_NO) for level in levels}
    unclear = [level for level, meaning in meanings.items() if meaning is None]
    if unclear and {True, False} <= set(meanings.values()):
        raise DataError(
            f"{table.locate(column, unclear[0])} is not a known status; correct it, or, if it is another kind of "
            "event, say which is the event with --event-value"
        )
    if unclear:
        raise DataError(f"{holds}; say which is the event with --event-value")
    events = [level for level, meaning in meanings.items() if meaning]
    if len(set(map(_cause, events)) - {None}) > 1:
        raise DataError(
            f"{holds}; say which is the event with --event-value, and the other competes with it, or count them as "
            f'one with --event-value "{",".join(events)}"'
        )
    return set(events)
