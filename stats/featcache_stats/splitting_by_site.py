"""How to judge scores from splits that keep each site whole.

Such splits differ in outcome. A model learns the level of its training sites, which runs against that of its test
sites, so scores of different splits cannot be ranked against each other.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from featcache_stats.common.arrays import Ints


def tested_together(patients: int, tests: Sequence[Ints]) -> Ints:
    """Number the groups of patients who are in the same test sets, given as rows. The untested are one more group."""
    tested = np.zeros((patients, len(tests)), bool)
    for index, rows in enumerate(tests):
        tested[rows, index] = True
    return np.unique(tested, axis=0, return_inverse=True)[1].ravel()


def test_groups(patients: int, tests: Sequence[Ints], sites: ArrayLike | None) -> Ints | None:
    """The groups within which the scores are to be judged, or None unless the splits keep the sites whole."""
    if sites is None:
        return None
    groups = tested_together(patients, tests)
    tested = pd.DataFrame({"site": np.asarray(sites), "group": groups}).iloc[np.unique(np.concatenate(tests))]
    known = tested.dropna()
    whole = 2 * known.site.nunique() <= len(known) and known.groupby("site").group.nunique().max() == 1
    return groups if whole and known.group.nunique() > 1 else None
