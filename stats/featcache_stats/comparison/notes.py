"""Cautions that belong both in the terminal and in the report."""

import logging

log = logging.getLogger(__name__)


class Notes(list[str]):
    def add(self, text: str) -> None:
        if text not in self:
            log.warning("%s", text)
            self.append(text)
