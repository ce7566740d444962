"""The verdicts as pages and tables word them. To a reader, the stored "not shown" would mean "hidden"."""

VERDICTS = {"adds": "adds", "qualified": "qualified", "not shown": "no evidence"}
