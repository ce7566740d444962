"""The sampler of statsmodels' multiple imputation. It stands apart because that library is slow to import."""

from typing import Any

from statsmodels.imputation.mice import MICEData

from featcache_stats.common.arrays import Floats


class Chain(MICEData):
    """Predicts each variable from all the others, without the time that parsing that formula takes at every step."""

    def get_fitting_data(self, vname: str) -> tuple[Floats, Floats, dict[str, Any], dict[str, Any]]:
        observed, design, _, _, _ = self.get_split_data(vname)
        return observed, design, {}, {}

    def get_split_data(self, vname: str) -> tuple[Floats, Floats, Floats, dict[str, Any], dict[str, Any]]:
        design = self.data.to_numpy(copy=True)
        column = self.data.columns.get_loc(vname)
        observed = design[self.ix_obs[vname], column]
        design[:, column] = 1  # the intercept
        return observed, design[self.ix_obs[vname]], design[self.ix_miss[vname]], {}, {}
